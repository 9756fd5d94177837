"""GPU architectures, and which code runs on which GPU."""

import re
from dataclasses import dataclass

from archwright.core.errors import InputError
from archwright.gpu.facts import Capability, facts, gpu_named

_SPELLING = re.compile(r"(?:(?:sm|compute)[_-]?)?([1-9][0-9]?)\.?([0-9])([af]?)")


@dataclass(frozen=True, order=True)
class Arch:
    major: int
    minor: int
    suffix: str = ""
    """Empty, `a` (this architecture alone) or `f` (its family)."""

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}{self.suffix}"

    @property
    def sm(self) -> str:
        """As nvcc spells it: `sm_121a`."""
        return f"sm_{self.major}{self.minor}{self.suffix}"

    @property
    def label(self) -> str:
        """As a wheel's version spells it: `sm121a`."""
        return self.sm.replace("_", "")

    @property
    def capability(self) -> Capability:
        return (self.major, self.minor)

    def runs_on(self, capability: Capability) -> bool:
        """Whether machine code for this architecture runs on a GPU."""
        if self.suffix == "a":
            return capability == self.capability
        return capability[0] == self.major and capability[1] >= self.minor

    def ptx_runs_on(self, capability: Capability) -> bool:
        """Whether PTX for this architecture can be compiled for a GPU."""
        return self.runs_on(capability) if self.suffix else capability >= self.capability


def parse_arch(text: str) -> Arch:
    """Read `12.1a`, `sm_121a`, `121a` or `12.1`, or a GPU's name, which gives its capability."""
    if gpu := gpu_named(text):
        return Arch(*gpu.capability)
    match = _SPELLING.fullmatch(text.strip().lower())
    # No CUDA toolkit that we read targets less than 3.0, so "12" is a slip rather than 1.2.
    if match and int(match[1]) >= 3:
        return Arch(int(match[1]), int(match[2]), match[3])
    names = ", ".join(gpu.id for gpu in facts().gpus)
    raise InputError(
        f"unknown architecture or GPU {text!r}",
        fix=f"Give one architecture, such as 12.1a or sm_121a, or one of: {names}.",
    )
