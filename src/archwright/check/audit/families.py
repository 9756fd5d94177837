"""Sorts the engine's modules into kernel families, and judges each family on a GPU."""

from dataclasses import dataclass, field

from archwright.binary.fatbin import Module
from archwright.binary.placement import Placement, State
from archwright.check.audit.bodies import Bodies
from archwright.check.audit.inventory import Machine, Package
from archwright.check.audit.kernels import Family, Kernels, matches
from archwright.check.audit.report import FamilyRow, FamilyStatus, count_states

OTHER = "other"
"""The family of the modules that kernels.toml does not name."""


@dataclass(frozen=True)
class Member:
    part: str
    module: Module
    placement: Placement
    kernels: tuple[str, ...]
    traps: tuple[str, ...]
    """Its kernels that only trap, except those written for other GPUs."""
    broken: bool
    """Whether the engine is sure to launch one of `traps`."""
    foreign: bool
    """Whether it is its part's version for other GPUs, whatever it was compiled for."""


@dataclass
class FamilyVerdict:
    id: str
    family: Family
    called: bool
    members: list[Member] = field(default_factory=list)
    lacking: list[Member] = field(default_factory=list)
    """Absent modules that no version for this GPU stands in for."""
    missing: list[str] = field(default_factory=list)
    """Required parts of which there is no module."""
    left_out: bool = False
    in_doubt: bool = False
    """Whether the modules that are lacking may be meant for other GPUs."""

    def having(self, state: State) -> list[Member]:
        """The modules in a state, but for those without a kernel, which are never loaded."""
        return [each for each in self.members if each.placement.state == state and each.kernels]

    @property
    def broken(self) -> list[Member]:
        return [each for each in self.members if each.broken and each.placement.state != "refused"]

    @property
    def has_gap(self) -> bool:
        """Whether the engine is known to call a module that has nothing for this GPU."""
        return self.called and bool(self.lacking) and not self.in_doubt

    @property
    def status(self) -> FamilyStatus:
        if not self.called:
            return "unused"
        if self.having("refused"):
            return "refused"
        if self.lacking:
            return "absent" if self.has_gap else "unchecked"
        if self.broken:
            return "traps"
        if self.missing:
            return "missing"
        if self.having("jit"):
            return "jit"
        if self.left_out:
            return "left-out"
        return "native" if self.members else "unused"

    def row(self) -> FamilyRow:
        counts = count_states(member.placement for member in self.members)
        return FamilyRow(self.id, self.family.name, self.status, counts)


def judge_families(
    package: Package, kernels: Kernels, machine: Machine
) -> dict[str, FamilyVerdict]:
    families = {**kernels.families, OTHER: Family(name="Other kernels")}
    verdicts = {
        name: FamilyVerdict(name, family, family.holds_on(machine.gpu.capability))
        for name, family in families.items()
    }
    unreachable = package.manifest.unreachable if package.manifest else ()
    for library in package.libraries:
        for module, found in zip(library.modules, library.bodies, strict=True):
            traps = (name for name in found.traps if not any(p.search(name) for p in unreachable))
            bodies = found._replace(traps=tuple(traps))
            name, part = _home(kernels, library.name, "\n".join(bodies.names))
            member = _member(part, module, bodies, families[name], kernels, machine)
            verdicts[name].members.append(member)
    # Without the basic kernels this is no whole engine, and to list all that it lacks helps nobody.
    complete = package.whole and bool(verdicts[kernels.basis].members)
    for verdict in verdicts.values():
        verdict.lacking = _lacking(verdict)
        lost = package.whole and verdict.family.essential and not verdict.members
        if lost or (complete and verdict.family.required):
            present = {each.part for each in verdict.members if not each.foreign}
            present |= {each.part for each in verdict.lacking}
            parts = verdict.family.parts or [verdict.family.name]
            verdict.missing = [part for part in parts if part not in present]
        _allow_left_out_kernels(verdict, package, kernels, machine)
    members = [member for verdict in verdicts.values() for member in verdict.members]
    runs = any(member.placement.state != "absent" for member in members)
    verdicts[OTHER].in_doubt = runs and not verdicts[kernels.basis].lacking
    return verdicts


def _member(
    part: str, module: Module, bodies: Bodies, family: Family, kernels: Kernels, machine: Machine
) -> Member:
    meant = {name: kernels.is_written_for(name, machine.gpu.capability) for name in bodies.names}
    foreign = "*" in family.variants and set(meant.values()) - {None} == {False}
    # A module may also hold kernels that nothing launches, such as those for a type that the GPU
    # lacks. So it is broken if a kernel for this very GPU traps, or all that give it its name do.
    pattern = family.parts.get(part)
    main = [name for name in bodies.names if not pattern or pattern.search(name)]
    all_trap = bool(main) and set(main) <= set(bodies.traps)
    broken = part != OTHER and (all_trap or any(meant[name] for name in bodies.traps))
    return Member(part, module, machine.place(module), bodies.names, bodies.traps, broken, foreign)


def _home(kernels: Kernels, library: str, names: str) -> tuple[str, str]:
    for name, family in kernels.families.items():
        if part := family.part_of(library, names):
            return name, part
    return OTHER, OTHER


def _lacking(verdict: FamilyVerdict) -> list[Member]:
    served = {
        each.part
        for each in verdict.members
        if each.placement.state != "absent" and not each.foreign
    }

    def is_variant(member: Member) -> bool:
        archs = (image.arch.capability for image in member.module.images)
        return member.part in served and all(matches(verdict.family.variants, a) for a in archs)

    return [member for member in verdict.having("absent") if not is_variant(member)]


def _allow_left_out_kernels(
    verdict: FamilyVerdict, package: Package, kernels: Kernels, machine: Machine
) -> None:
    """A wheel made for some models may lack what they do not use, and says so in its manifest."""
    manifest = package.manifest
    if not manifest:
        return
    if verdict.id in manifest.left_out:
        verdict.left_out, verdict.lacking, verdict.missing = True, [], []
    elif manifest.models and verdict.missing:
        wanted = (kernels.models[name] for name in manifest.models if name in kernels.models)
        uses = (use for model in wanted for use in model.uses if use.family == verdict.id)
        if not any(use.holds_on(machine.gpu.capability) for use in uses):
            verdict.left_out, verdict.missing = True, []
