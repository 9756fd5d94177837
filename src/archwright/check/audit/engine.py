"""What the verdicts on the engine's kernel families mean for its users."""

from collections.abc import Iterator
from dataclasses import dataclass

from archwright.binary.demangle import qualified_name
from archwright.binary.fatbin import Image
from archwright.binary.placement import State
from archwright.check.audit.advice import Advice
from archwright.check.audit.families import FamilyVerdict, judge_families
from archwright.check.audit.inventory import Machine, Package
from archwright.check.audit.kernels import matches
from archwright.check.audit.messages import built_for, newer_driver, traps_unjudged, why_refused
from archwright.check.audit.report import FamilyRow, FirstUseRow
from archwright.core.findings import Finding, Severity
from archwright.core.text import counted, listed


@dataclass(frozen=True)
class EngineResult:
    families: tuple[FamilyRow, ...] = ()
    first_use: tuple[FirstUseRow, ...] = ()
    findings: tuple[Finding, ...] = ()


def judge_engine(package: Package, machine: Machine, wheel: str | None) -> EngineResult:
    """`wheel` is how the user would name the package to `archwright retarget`, if they can."""
    judge = _EngineJudge(package, machine, wheel)
    first_use = tuple(
        FirstUseRow(entry.name, entry.work, entry.needs)
        for entry in package.kernels.first_use
        if package.whole and entry.holds_on(machine.gpu.capability)
    )
    findings = [
        *judge.ptx_findings(),
        *judge.gap_findings(),
        *judge.trap_findings(),
        *judge.caveats(),
    ]
    if first_use:
        entries = "; ".join(f"{row.name} ({row.work})" for row in first_use)
        message = f"Compiled at first use, so not in the target: {entries}."
        fix = "Check their compilers with `archwright doctor`, and run `archwright smoke`."
        if judge.advice.rehearse:
            fix = f"Try a model without the GPU, compilers included: {judge.advice.rehearse}."
        findings.append(Finding("compiled-at-first-use", "unchecked", message, fix))
    verdicts = judge.verdicts.values()
    return EngineResult(
        families=tuple(each.row() for each in verdicts if each.members or each.status != "unused"),
        first_use=first_use,
        findings=tuple(findings),
    )


class _EngineJudge:
    def __init__(self, package: Package, machine: Machine, wheel: str | None) -> None:
        self.package, self.machine = package, machine
        self.verdicts = judge_families(package, package.kernels, machine)
        self.called = [verdict for verdict in self.verdicts.values() if verdict.called]
        self.exact = package.kernels.describes(package.version)
        self.advice = Advice(package, machine, wheel)

    def ptx(self, state: State) -> tuple[list[FamilyVerdict], list[Image], str]:
        """The families that have modules in a state, all images in it, and a list of both."""
        found = [each for each in self.called if each.having(state)]
        found.sort(key=lambda verdict: -len(verdict.having(state)))
        placed = (member.placement for each in self.verdicts.values() for member in each.members)
        images = [each.image for each in placed if each.state == state and each.image]
        names = listed(f"{each.family.name} ({len(each.having(state))})" for each in found)
        if idle := len(images) - sum(len(each.having(state)) for each in found):
            names += f", and {idle} that vLLM does not launch there"
        return found, images, names

    def ptx_findings(self) -> Iterator[Finding]:
        commands = " or ".join(filter(None, [self.advice.retarget, self.advice.build]))
        native = f"Make a native wheel with {commands}" if commands else "Use a native build"
        verdicts, images, names = self.ptx("refused")
        if verdicts:
            message = f"{why_refused(images, self.machine)}: {names}."
            fix = f"{native}, or install {newer_driver(images)}.{self.advice.for_one_model}"
            yield Finding("ptx-refused", "error", message, fix)
        verdicts, images, names = self.ptx("jit")
        if verdicts:
            message = (
                f"The driver must compile {counted(len(images), 'module')} from PTX at first use, "
                f"which can take minutes: {names}."
            )
            yield Finding("ptx-jit", "warning", message, f"{native}.")

    def fault(self, code: str, severity: Severity, what: str, names: list[str]) -> Finding:
        message = f"vLLM calls kernels on {self.machine.gpu.name} that {what}: {'; '.join(names)}."
        return Finding(code, severity, message, self.advice.compile_fix + self.advice.for_one_model)

    def gap_findings(self) -> Iterator[Finding]:
        if self.package.whole and not any(each.members for each in self.verdicts.values()):
            message = f"{self.package} holds no CUDA code: it was not built for NVIDIA GPUs."
            yield Finding("no-gpu-code", "error", message, self.advice.compile_fix)
            return
        if verdicts := [each for each in self.called if each.has_gap]:
            gaps = [
                f"{each.family.name} (built for "
                f"{built_for(image for member in each.lacking for image in member.module.images)})"
                for each in verdicts
            ]
            yield self.fault("kernel-absent", "error", "have no code for it", gaps)
        if verdicts := [each for each in self.called if each.missing]:
            gaps = [
                each.family.name + (f" ({listed(each.missing)})" if each.family.parts else "")
                for each in verdicts
            ]
            sure = self.exact or any(
                each.family.essential and not each.members for each in verdicts
            )
            severity: Severity = "error" if sure else "warning"
            yield self.fault("kernel-missing", severity, "are not in this build", gaps)

    def is_inherited(self, verdict: FamilyVerdict) -> bool:
        """Whether its traps are those of the release's own PTX, which no ptxas can cure."""
        manifest = self.package.manifest
        from_ptx = (manifest and (manifest.made_by == "retarget" or manifest.made_native)) or all(
            member.placement.state == "jit" for member in verdict.broken
        )
        return from_ptx and matches(verdict.family.ptx_traps, self.machine.gpu.capability)

    def trap_findings(self) -> Iterator[Finding]:
        if verdicts := [each for each in self.called if each.broken]:
            names = [
                f"{each.family.name} ({sum(len(member.traps) for member in each.broken)})"
                for each in verdicts
            ]
            severity: Severity = "warning" if all(map(self.is_inherited, verdicts)) else "error"
            yield self.fault("kernel-traps", severity, "only trap there", names)
        members = (member for each in self.called for member in each.members if not member.broken)
        if traps := [name for member in members for name in member.traps]:
            yield traps_unjudged(self.package, traps)

    def caveats(self) -> Iterator[Finding]:
        for verdict in self.called:
            if verdict.lacking and not verdict.has_gap:
                names = listed((qualified_name(each.kernels[0]) for each in verdict.lacking), 5)
                message = (
                    f"Whether vLLM calls {counted(len(verdict.lacking), 'module')} without code "
                    f"for this GPU is not known: {names}."
                )
                yield Finding("absent-unjudged", "unchecked", message)
        if left := [verdict.family.name for verdict in self.called if verdict.left_out]:
            message = f"Left out on purpose, by the wheel's manifest: {listed(left, 20)}."
            yield Finding("left-out", "info", message, "Build without --models to have them.")
        if not (self.package.whole and self.verdicts[self.package.kernels.basis].members):
            message = (
                "The target is not a whole build of vLLM, so not all that it lacks is reported."
            )
            yield Finding("partial-engine", "unchecked", message)
        elif not self.exact:
            message = (
                f"There is no description of the kernels of {self.package}; that of "
                f"{self.package.kernels.release} was used, and its families may differ."
            )
            yield Finding("nearest-release", "info", message)
