"""The record of everything that happened on the virtual GPU."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from archwright.binary.kernel import Kernel
from archwright.rehearse.device.launches import Refusal
from archwright.rehearse.device.modules import LoadedModule


@dataclass
class Fault:
    kernel: str
    refusal: Refusal
    fatal: bool = True
    """False where CUDA only declined a request, and the engine may go on without it."""
    stack: list[str] = field(default_factory=list)
    """The engine's Python frames as `file:function`, innermost first."""


@dataclass
class UsedKernel:
    facts: Kernel
    module: LoadedModule
    unusable: Refusal | None
    launches: int = 0
    fault: Fault | None = None


@dataclass
class Trace:
    kernels: list[UsedKernel] = field(default_factory=list)
    modules: Counter[str] = field(default_factory=Counter)
    """How many each library loaded."""
    libraries: Counter[str] = field(default_factory=Counter)
    """Calls to NVIDIA's own libraries that would have launched their kernels."""
    faults: list[Fault] = field(default_factory=list)
    shortfall: str | None = None
    """The first thing that the stand-ins could not do. Nothing after it is trusted."""
    files: set[Path] = field(default_factory=set)
    """The files from which modules were loaded."""
    out_of_memory: bool = False
    """Whether the latest allocation was refused."""

    def fall_short(self, reason: str) -> None:
        self.shortfall = self.shortfall or reason

    def add_fault(self, fault: Fault) -> None:
        if fault.refusal.code == "empty-launch":
            self.fall_short(f"{fault.kernel} was launched with a size that no kernel had computed")
        if not self.shortfall:
            self.faults.append(fault)
