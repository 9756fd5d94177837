"""The answer for one log."""

import re
from dataclasses import asdict, dataclass
from typing import Any, Literal

Area = Literal["build", "environment", "runtime", "harmless", "none", "unknown"]


@dataclass(frozen=True)
class Remark:
    """Another message in the log, and what to make of it."""

    line: int
    text: str
    meaning: str | None = None


@dataclass(frozen=True)
class RunSetup:
    """What the log shows of the run."""

    release: str | None = None
    gpu: str | None = None
    """An id such as `gb10`. Where the log shows only a capability, one GPU that has it."""
    capability: str | None = None
    driver: str | None = None
    model: str | None = None
    arguments: tuple[str, ...] = ()
    """The engine's arguments, without those of the HTTP server and without secrets."""


@dataclass(frozen=True)
class Diagnosis:
    area: Area
    cause: str
    fix: str | None = None
    """What to do. Commands stand between backticks."""
    evidence: tuple[str, ...] = ()
    """The deciding lines, without prefixes and with secrets masked."""
    lines: tuple[int, ...] = ()
    """The line number of each piece of evidence."""
    rule: str | None = None
    confirmed: bool = False
    """Whether the evidence establishes the cause, rather than suggests it."""
    sources: tuple[str, ...] = ()
    processes: int = 0
    """How many processes or ranks printed the deciding message."""
    consequences: tuple[Remark, ...] = ()
    harmless: tuple[Remark, ...] = ()
    other: tuple[Remark, ...] = ()
    """Faults that the cause does not account for."""
    notes: tuple[str, ...] = ()
    """Limits met in reading the log."""
    recognised: bool = True
    """Whether the log shows an error or a healthy run. If not, `evidence` is its end."""
    setup: RunSetup = RunSetup()
    rehearse: str | None = None
    """A command that reproduces the fault without the GPU."""
    part: str | None = None
    """The part of vLLM that failed, such as `attention`."""
    suspects: tuple[str, ...] = ()
    """The user's flags that bear on the fault, the likeliest first."""

    @property
    def ok(self) -> bool:
        return self.area in ("harmless", "none")

    @property
    def commands(self) -> list[str]:
        return [*re.findall("`([^`]+)`", self.fix or ""), *filter(None, [self.rehearse])]

    def to_json(self) -> dict[str, Any]:
        fields: dict[str, Any] = {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in asdict(self).items()
        }
        fields["setup"]["arguments"] = list(self.setup.arguments)
        return {"ok": self.ok, **fields, "commands": self.commands}
