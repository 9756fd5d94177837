"""Makes a native wheel from a finished one."""

import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import get_args

from archwright.binary import fatbin
from archwright.binary.wheel import Wheel
from archwright.check.audit import AuditReport, audit
from archwright.core import progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.files import digest_of, remove, sha256_file
from archwright.core.findings import Finding, passes
from archwright.core.machine import Cpu, host_cpu
from archwright.core.scheduler import Scheduler
from archwright.gpu.arch import Arch
from archwright.gpu.catalog import Gpu
from archwright.recipe.loading import RecipeFile
from archwright.recipe.manifest import Manifest
from archwright.retarget import assembler as assemblers
from archwright.retarget import repacking
from archwright.retarget.library import (
    Fate,
    Keep,
    Retargeted,
    Step,
    plan_library,
    retarget_library,
)
from archwright.retarget.original import Original, examine
from archwright.retarget.python_fixes import fix_python
from archwright.retarget.rules import Rules, read_rules
from archwright.source.kernel_selection import Selection, select_models
from archwright.store import cache, evidence
from archwright.store.pins import Pin

Plans = Mapping[str, Sequence[Step]]

_GAPS = ("kernel-absent", "absent-unjudged")
"""What the audit says of modules for other GPUs, which it cannot recognise once they are empty."""


@dataclass(frozen=True)
class RetargetJob:
    source: Path
    gpu: Gpu
    arch: Arch
    cpus: tuple[Cpu, ...]
    """Those that the wheel may be for."""
    models: tuple[str, ...] = ()
    toolkit: Path | None = None
    """A CUDA toolkit on this machine, to use in place of a downloaded one."""
    recipe: RecipeFile | None = None
    """The provisional recipe of a release that has none, which gives the wheel a lock and fixes."""


@dataclass(frozen=True)
class RetargetedWheel:
    path: Path
    sha256: str
    manifest: Manifest
    fates: dict[Fate, int]
    """How many of the original's modules met each."""
    cached: int
    assembler: str | None
    audit: AuditReport


def retarget_wheel(job: RetargetJob, out: Path, scheduler: Scheduler) -> RetargetedWheel:
    """Write the wheel into the folder `out`, and audit it. It stays there even if that fails."""
    with Wheel(job.source) as wheel, _work_folder(job) as folder:
        with progress.step(f"Reading {job.source.name}"):
            original = examine(wheel, job.arch, folder, job.recipe)
            selection = _selection(job, original)
            plans = {
                name: plan_library(path, job.arch, _keep(selection, name), name)
                for name, path in original.libraries.items()
            }
            fates = Counter(step.fate for steps in plans.values() for step in steps)
            _check(job, original, fates)
            findings = _inherited(job, original, plans, fates)
            fixes = fix_python(original, folder / "python")
            rules = _proven_rules(job, original, folder / "source")
        out.mkdir(parents=True, exist_ok=True)
        assembler, pins = _assembler(job, original, plans)
        omitted = _omitted(original, plans)
        reaches = partial(rules.reaches, job.arch)

        def retarget(name: str) -> tuple[Path, Retargeted]:
            source, keep = original.libraries[name], _keep(selection, name)
            path = source.with_suffix(".new")
            return path, retarget_library(
                source, path, job.arch, assembler, scheduler, keep, reaches=reaches, name=name
            )

        names = [name for name in plans if name not in omitted]
        with progress.step(f"Assembling {fates['assembled']} modules for {job.arch}"):
            results = dict(zip(names, scheduler.map(retarget, names, 8), strict=True))
        changed = {name: path for name, (path, result) in results.items() if result.changed}
        with progress.step("Writing the wheel"):
            manifest = repacking.describe(
                original, job.arch, selection, changed, omitted, pins, fixes.patches
            ).model_copy(update={"unreachable": rules.patterns})
            path = repacking.repack(original, manifest, changed | fixes.files, out.resolve())

    digest = sha256_file(path)
    evidence.record(digest, evidence.Proof(stage="built", ok=True, on=host_cpu()))
    with progress.step("Auditing it"):
        report = audit(path, job.gpu, cpu=original.cpu, native_only=True, record=passes(findings))
    said = {finding.code for finding in findings}
    findings += [finding for finding in report.findings if finding.code not in said]
    return RetargetedWheel(
        path=path,
        sha256=digest,
        manifest=manifest,
        fates={fate: fates[fate] for fate in get_args(Fate)},
        cached=sum(result.cached for _, result in results.values()),
        assembler=assembler.version if assembler else None,
        audit=replace(report, findings=tuple(findings)),
    )


@contextmanager
def _work_folder(job: RetargetJob) -> Iterator[Path]:
    key = digest_of([str(job.source.resolve()), job.arch.sm])[:16]
    folder = cache.area("work") / f"retarget-{key}"
    with cache.exclusive(folder):
        remove(folder)
        try:
            yield folder
        finally:
            remove(folder)


def _proven_rules(job: RetargetJob, original: Original, folder: Path) -> Rules:
    rules, wheel = read_rules(original.release_folder), original.wheel
    for name in wheel.members if any(rule.assumes for rule in rules.unreachable) else ():
        if name.endswith(".py"):
            wheel.extract(name, folder / name)
    return rules.proven_in(folder, job.arch)


def _selection(job: RetargetJob, original: Original) -> Selection | None:
    if not job.models:
        return None
    if not original.release_folder:
        raise InputError(
            f"archwright does not know which kernels of {original.pin.name} "
            f"{original.pin.version} a model needs",
            fix="Leave out --models.",
        )
    return select_models(original.release_folder, job.models)


def _keep(selection: Selection | None, name: str) -> Keep | None:
    return partial(selection.keeps_module, name) if selection else None


def _check(job: RetargetJob, original: Original, fates: Mapping[Fate, int]) -> None:
    if original.cpu not in job.cpus:
        raise InputError(
            f"{job.source.name} is for {original.cpu}, not for {' or '.join(job.cpus)}",
            fix=f"Give the wheel for {job.cpus[0]}, or pass `--cpu {original.cpu}`.",
        )
    if not fates["native"] and not fates["assembled"]:
        raise ArchwrightError(
            f"{job.source.name} has no machine code for {job.arch}, nor PTX that can be assembled",
            fix=f"It must be compiled from source; for vLLM, `archwright build --arch {job.arch}`.",
        )


def _inherited(
    job: RetargetJob, original: Original, plans: Plans, fates: Mapping[Fate, int]
) -> list[Finding]:
    """Faults of the original that retargeting cannot cure, and that the result would hide."""
    findings = []
    if fates["foreign"]:
        before = audit(job.source, job.gpu, cpu=original.cpu, record=False)
        findings = [finding for finding in before.findings if finding.code in _GAPS]
    rules = read_rules(original.release_folder)
    kernels = []
    for name, steps in plans.items() if rules.faults else ():
        with original.libraries[name].open("rb") as stream:
            images = (step.images[0] for step in steps if step.fate == "assembled")
            kernels += [kernel for image in images for kernel in fatbin.kernel_names(stream, image)]
    return findings + rules.warnings(job.arch, kernels)


def _assembler(
    job: RetargetJob, original: Original, plans: Plans
) -> tuple[assemblers.Assembler | None, tuple[Pin, ...]]:
    steps = (step for steps in plans.values() for step in steps)
    versions = [step.images[0].version for step in steps if step.fate == "assembled"]
    if not versions:
        return None, ()
    if job.toolkit:
        search = f"{job.toolkit / 'bin'}:{job.toolkit}"
        programs = [shutil.which(name, path=search) for name in ("ptxas", "fatbinary")]
        if not all(programs):
            raise InputError(f"{job.toolkit} is no CUDA toolkit: it lacks ptxas or fatbinary")
        return assemblers.assembler_at(*(Path(str(each)).absolute() for each in programs)), ()
    host = original.recipe_file and original.recipe_file.lock().hosts.get(host_cpu())
    pins: tuple[Pin, ...]
    if host and host.assembler:
        pins = (host.assembler,)
    else:
        pins = assemblers.find_pins(assemblers.toolkit_for(max(versions), job.arch))
    with progress.step(f"Getting ptxas {pins[0].version}"):
        return assemblers.assembler_from(*pins), pins


def _omitted(original: Original, plans: Plans) -> list[str]:
    """Libraries with nothing for this GPU, which the recipe says that the engine can do without."""
    externals = original.recipe_file.recipe.externals.values() if original.recipe_file else ()
    spare = {name for external in externals if external.mode == "omit" for name in external.files}
    return [
        name
        for name, steps in plans.items()
        if name in spare and all(step.fate == "foreign" for step in steps)
    ]
