"""A release's retarget.toml: what is known of the PTX in its official wheel."""

import re
from collections.abc import Iterable
from pathlib import Path

from archwright.check.audit.kernels import OnGpus
from archwright.core import progress
from archwright.core.errors import InputError
from archwright.core.findings import Finding
from archwright.core.models import Model
from archwright.gpu.arch import Arch
from archwright.recipe.catalog import read_release_data
from archwright.source.premises import parse_premise

FILE_NAME = "retarget.toml"


class PtxRule(OnGpus):
    kernel: re.Pattern[str]
    """Searched for in a kernel's mangled name."""

    def covers(self, kernel: str, arch: Arch) -> bool:
        return self.holds_on(arch.capability) and bool(self.kernel.search(kernel))


class UnreachableRule(PtxRule):
    assumes: tuple[str, ...] = ()
    """Premises about the engine's Python, written as in a patch."""

    def broken_in(self, source: Path) -> str | None:
        premises = [parse_premise(text, FILE_NAME) for text in self.assumes]
        return next(filter(None, (premise.broken_in(source) for premise in premises)), None)


class FaultRule(PtxRule):
    message: str


class Rules(Model):
    format: int = 1
    same_as: str | None = None
    """A release whose rules have been checked to hold for this one too."""
    unreachable: tuple[UnreachableRule, ...] = ()
    """Kernels that the engine never launches on `gpus`."""
    faults: tuple[FaultRule, ...] = ()
    """Kernels that the engine launches, but whose PTX cannot work."""

    def proven_in(self, source: Path, arch: Arch) -> "Rules":
        """With only the `unreachable` rules for `arch` whose premises hold in `source`."""
        proven = []
        for rule in (rule for rule in self.unreachable if rule.holds_on(arch.capability)):
            if reason := rule.broken_in(source):
                progress.note(f"assembling kernels that the release never launches, as {reason}")
            else:
                proven.append(rule)
        return self.model_copy(update={"unreachable": tuple(proven)})

    @property
    def patterns(self) -> tuple[re.Pattern[str], ...]:
        return tuple(rule.kernel for rule in self.unreachable)

    def reaches(self, arch: Arch, kernel: str) -> bool:
        return not any(rule.covers(kernel, arch) for rule in self.unreachable)

    def warnings(self, arch: Arch, assembled_kernels: Iterable[str]) -> list[Finding]:
        kernels = list(assembled_kernels)
        fix = f"`archwright build --arch {arch}` compiles them from source."
        return [
            Finding("ptx-unusable", "warning", fault.message, fix)
            for fault in self.faults
            if any(fault.covers(kernel, arch) for kernel in kernels)
        ]


def read_rules(release_folder: Path | None) -> Rules:
    """A release inherits no rules unasked, since a wrong one turns a needed kernel into a trap."""
    own = read_release_data(Rules, release_folder, FILE_NAME, inherit=False) or Rules()
    if not own.same_as:
        return own
    if not (other := read_release_data(Rules, own.same_as, FILE_NAME, inherit=False)):
        raise InputError(f"{release_folder}/{FILE_NAME}: {own.same_as} has no such file")
    return Rules(unreachable=other.unreachable + own.unreachable, faults=other.faults + own.faults)
