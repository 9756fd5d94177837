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
class Diagnosis:
    area: Area
    cause: str
    fix: str | None = None
    """Commands stand between backticks."""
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

    @property
    def ok(self) -> bool:
        return self.area in ("harmless", "none")

    @property
    def commands(self) -> list[str]:
        return re.findall("`([^`]+)`", self.fix or "")

    def to_json(self) -> dict[str, Any]:
        fields = {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in asdict(self).items()
        }
        return {"ok": self.ok, **fields, "commands": self.commands}
