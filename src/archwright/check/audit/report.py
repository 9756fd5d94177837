"""The result of an audit."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Literal

from archwright.binary.placement import STATES, Placement
from archwright.check.audit.inventory import Machine
from archwright.core.findings import Finding, passes
from archwright.gpu.facts import dotted

Counts = dict[str, int]
"""Modules by state: native, jit, refused and absent."""

FamilyStatus = Literal[
    "native", "jit", "refused", "absent", "missing", "traps", "left-out", "unused", "unchecked"
]
"""`absent`: built for other GPUs. `missing`: not built. `unused`: not called on this GPU."""
Outcome = Literal["passed", "partial", "inconclusive", "failed"]
"""Without an error: `partial` if some kernels fail, `inconclusive` if there was no GPU code."""


def count_states(placements: Iterable[Placement]) -> Counts:
    found = Counter(placement.state for placement in placements)
    return {state: found[state] for state in STATES}


@dataclass(frozen=True)
class FamilyRow:
    id: str
    name: str
    status: FamilyStatus
    modules: Counts


@dataclass(frozen=True)
class LibraryRow:
    package: str
    path: str
    cpu: str
    modules: Counts


@dataclass(frozen=True)
class FirstUseRow:
    name: str
    work: str
    needs: str


@dataclass(frozen=True)
class AuditReport:
    target: str
    subject: str
    """The name of what was audited, such as `vllm 0.35.0`."""
    machine: Machine
    driver_assumed: bool
    libraries: tuple[LibraryRow, ...]
    families: tuple[FamilyRow, ...]
    """The kernel families. Like `first_use`, empty unless the target has vLLM."""
    first_use: tuple[FirstUseRow, ...]
    findings: tuple[Finding, ...]

    @property
    def ok(self) -> bool:
        return passes(self.findings)

    @property
    def failing(self) -> list[FamilyRow]:
        """The families that vLLM calls on this GPU, and that would not run."""
        return [row for row in self.families if row.status in ("refused", "absent", "traps")]

    @property
    def verdict(self) -> Outcome:
        if not self.ok:
            return "failed"
        if self.failing:
            return "partial"
        return "passed" if self.modules["native"] or self.modules["jit"] else "inconclusive"

    @property
    def modules(self) -> Counts:
        return {state: sum(row.modules[state] for row in self.libraries) for state in STATES}

    def to_json(self) -> dict[str, Any]:
        gpu, driver = self.machine.gpu, self.machine.driver
        return {
            "format": 2,
            "ok": self.ok,
            "verdict": self.verdict,
            "target": self.target,
            "subject": self.subject,
            "gpu": {"id": gpu.id, "name": gpu.name, "capability": dotted(gpu.capability)},
            "driver": {
                "branch": driver.branch,
                "ptx": dotted(driver.ptx),
                "assumed": self.driver_assumed,
            },
            "modules": self.modules,
            "findings": [finding.to_json() for finding in self.findings],
            "families": [asdict(row) for row in self.families],
            "first_use": [asdict(row) for row in self.first_use],
            "libraries": [asdict(row) for row in self.libraries],
        }
