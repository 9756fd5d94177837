"""The plan: what would be compiled, what the gates skipped, the cost, and the findings."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any

from archwright.core.findings import Finding, passes
from archwright.gpu.arch import Arch
from archwright.plan.estimate import Estimate
from archwright.plan.gates import ArchList
from archwright.plan.unit import Unit


@dataclass(frozen=True)
class Skipped:
    gate: ArchList
    sources: tuple[str, ...]


@dataclass(frozen=True)
class Plan:
    arch: Arch
    units: tuple[Unit, ...]
    skipped: tuple[Skipped, ...]
    estimate: Estimate
    findings: tuple[Finding, ...]

    @property
    def ok(self) -> bool:
        return passes(self.findings)

    def with_findings(self, more: Iterable[Finding]) -> "Plan":
        return replace(self, findings=(*self.findings, *more))

    def to_json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "arch": str(self.arch),
            "units": [
                {
                    "target": unit.target,
                    "source": unit.name,
                    "sass": [str(arch) for arch in unit.sass],
                    "ptx": [str(arch) for arch in unit.ptx],
                    "asked": unit.asked,
                    "cpu_seconds": unit.cost.seconds,
                    "peak_bytes": unit.cost.memory,
                }
                for unit in self.units
            ],
            "skipped": [
                {
                    "gate": skipped.gate.variable,
                    "line": skipped.gate.line,
                    "admits": [str(arch) for arch in skipped.gate.architectures],
                    "sources": list(skipped.sources),
                }
                for skipped in self.skipped
            ],
            "estimate": asdict(self.estimate),
            "findings": [finding.to_json() for finding in self.findings],
        }
