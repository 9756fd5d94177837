"""Whether each file gets machine code for the architecture that was asked for."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from archwright.core.findings import Finding
from archwright.core.text import listed
from archwright.plan.gates import ArchList, Gates
from archwright.plan.native import has_machine_code
from archwright.plan.project import ConfiguredProject
from archwright.plan.unit import Unit


def check_architectures(project: ConfiguredProject, gates: Gates) -> Iterator[Finding]:
    changed: list[Unit] = []
    portable: dict[ArchList | None, list[Unit]] = defaultdict(list)
    useless: dict[ArchList | None, list[Unit]] = defaultdict(list)
    for unit in project.units:
        if not unit.is_cuda or has_machine_code(unit, project.arch):
            continue
        if any(arch.runs_on(project.arch.capability) for arch in unit.sass):
            changed.append(unit)
        else:
            group = portable if unit.compiled_as(project.arch) or not unit.sass else useless
            group[gates.lists.get(unit.source)].append(unit)
    if assembled := [unit for unit in project.units if unit.asked]:
        asked = " or ".join(sorted({str(unit.asked) for unit in assembled}))
        yield Finding(
            "made-native",
            "info",
            f"CMake would compile {_described(assembled)} to {asked}. Their commands are changed "
            f"to give machine code for {project.arch}.",
        )
    if changed:
        yield _changed(project, gates, changed)
    for admits, units in portable.items():
        yield Finding(
            "ptx-only",
            "error",
            f"{_described(units)} would hold no machine code for {project.arch}, only "
            f"{_codes(units)}{_because(admits)}. The driver must compile the PTX at first use, "
            "and refuses PTX from a newer toolkit than its own.",
            "A build by archwright assembles that PTX.",
        )
    for admits, units in useless.items():
        yield Finding(
            "no-code",
            "warning",
            f"{_described(units)} would be compiled for {_codes(units)}{_because(admits)}, "
            f"which a GPU of {project.arch} cannot run. That is harmless only if the engine never "
            "launches those kernels on this GPU.",
            "The audit that ends the build judges that, and so does a rehearsal of your model.",
        )


def _changed(project: ConfiguredProject, gates: Gates, units: list[Unit]) -> Finding:
    wholly = not any(has_machine_code(unit, project.arch) for unit in project.units)
    causes = Counter(gates.lists.get(unit.source) for unit in units)
    got = Counter(str(unit.compiled_as(project.arch)) for unit in units).most_common()
    counts = " and ".join(f"{count} for {arch}" for arch, count in got)
    return Finding(
        "arch-changed",
        "error" if wholly else "warning",
        f"{project.arch} was asked for, but {'no' if wholly else 'not every'} file is compiled for "
        f"it: {counts}{_because(causes.most_common(1)[0][0])}. Among them: "
        f"{listed([unit.source.name for unit in units], 3)}.",
        f"Add {project.arch.major}.{project.arch.minor} to that list with a patch.",
    )


def _described(units: Sequence[Unit]) -> str:
    folders = {PurePosixPath(unit.name).parent for unit in units}
    if len(units) > 1 and len(folders) == 1:
        return f"{len(units)} files of {folders.pop()}"
    return listed([unit.name for unit in units], 3)


def _codes(units: Sequence[Unit]) -> str:
    return " or ".join(sorted({unit.code for unit in units}))


def _because(admits: ArchList | None) -> str:
    return f", because of {admits}" if admits else ""
