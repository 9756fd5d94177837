"""The stages of a build in order, each skipped if the cache holds its result."""

import json
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from archwright.builder import preflight
from archwright.builder.assemble import MADE_NATIVE, assemble, files_under, package_folder
from archwright.builder.compiling import UnitCompiler, build_and_install
from archwright.builder.externals import Reused, native_externals, retarget_rules
from archwright.builder.request import Request, builder_digest
from archwright.builder.reuse_check import check_reuse
from archwright.check.audit import audit
from archwright.core import progress
from archwright.core.errors import ArchwrightError
from archwright.core.files import (
    digest_of,
    read_text,
    sha256_file,
    staged,
    tree_digest,
    write_atomically,
)
from archwright.core.findings import Finding, FindingsError, passes
from archwright.core.models import Model
from archwright.core.scheduler import Scheduler
from archwright.gpu.catalog import gpu_with
from archwright.plan import check_plan
from archwright.plan.configure import Workspace, configure, workspace
from archwright.store import cache, evidence
from archwright.toolchain.install import check_cache_path

_PLAN_NOTES = "plan-notes.json"
"""Beside what CMake installed: what the plan found, which a build from the cache says again."""


class Built(Model):
    wheel: Path
    sha256: str
    size: int
    version: str
    modules: dict[str, int]
    """The audit's counts."""
    findings: list[Finding]
    """The audit's; none is an error."""
    log: Path
    seconds: float = 0
    jobs: int = 0
    """Compiler and assembler runs; what came from the cache is not counted."""
    cpu_seconds: float = 0
    """Of those jobs."""
    peak_bytes: int = 0
    """Of the largest of those jobs."""


def build_wheel(request: Request, out: Path, scheduler: Scheduler) -> Built:
    """Make the wheel in the folder `out`, where it appears only when whole and audited."""
    started = time.monotonic()
    check_cache_path()
    out = out.resolve()
    record = cache.area("results") / f"{request.digest}.json"
    with cache.exclusive(record):
        if built := _earlier(record, out):
            progress.note("nothing has changed since this wheel was built")
        else:
            preflight.check_disk(request, out)
            built = _build(request, out, scheduler)
            write_atomically(record, built.model_dump_json())
    costs = scheduler.measured.values()
    effort = {
        "seconds": round(time.monotonic() - started, 1),
        "jobs": len(costs),
        "cpu_seconds": round(sum(cost.seconds for cost in costs), 1),
        "peak_bytes": max((cost.memory for cost in costs), default=0),
    }
    return built.model_copy(update=effort)


def _earlier(record: Path, out: Path) -> Built | None:
    try:
        built = Built.model_validate_json(read_text(record))
    except (ArchwrightError, ValueError):
        return None
    wheel = out / built.wheel.name
    same = wheel.is_file() and sha256_file(wheel) == built.sha256
    return built.model_copy(update={"wheel": wheel}) if same else None


def _build(request: Request, out: Path, scheduler: Scheduler) -> Built:
    recipe, folder = request.recipe, request.release_folder
    with workspace(
        recipe, request.lock, request.patches, folder, request.label, request.host
    ) as space:
        installed, reused = _binaries(request, space, scheduler)
        with progress.step("Writing the wheel"):
            wheel = assemble(request, space.source, installed, reused, space.root)
        with progress.step("Auditing it"):
            report = audit(
                wheel,
                gpu_with(recipe.target.capability),
                cpu=recipe.cpu,
                libraries=[space.toolchain.target_site],
                native_only=True,
                typed_as=str(out / wheel.name),
            )
        if not report.ok:
            message = f"the wheel failed its audit, and is kept as {wheel}"
            raise FindingsError(message, list(report.findings), space.log)
        digest = sha256_file(wheel)
        with staged(out / wheel.name) as partial:
            shutil.copyfile(wheel, partial)
        evidence.record(digest, evidence.Proof(stage="built", ok=True, on=request.host))
        return Built(
            wheel=out / wheel.name,
            sha256=digest,
            size=wheel.stat().st_size,
            version=request.version,
            modules=report.to_json()["modules"],
            findings=list(report.findings),
            log=space.log,
        )


def _binaries(
    request: Request, space: Workspace, scheduler: Scheduler
) -> tuple[Path, dict[str, Reused]]:
    """Compile the engine's own extensions and retarget the reused ones, side by side."""
    key = _native_key(request, space)
    reused: dict[str, Reused] = {}
    cached = True

    def retarget() -> None:
        rules = retarget_rules(request, space.source)
        reused.update(native_externals(request, space.root / "retargeted", scheduler, rules))

    def say_notes(folder: Path) -> None:
        for note in json.loads(read_text(folder / _PLAN_NOTES)):
            progress.note(note)

    def compile_into(folder: Path) -> None:
        nonlocal cached
        cached = False
        compiler, notes = _planned(request, space, scheduler)
        (folder / _PLAN_NOTES).write_text(json.dumps(notes))
        say_notes(folder)
        stages: list[Callable[[], None]] = [lambda: build_and_install(compiler, folder), retarget]
        scheduler.map(lambda stage: stage(), stages)
        if not files_under(package_folder(request.recipe, folder), folder):
            raise ArchwrightError("CMake installed nothing into the package", log=space.log)
        changed = {unit.name for unit in compiler.space.units if unit.asked}
        (folder / MADE_NATIVE).write_text("\n".join(sorted(changed)))

    installed = cache.ensure("extensions", key, compile_into)
    if cached:
        say_notes(installed)
        retarget()
    return installed, reused


def _planned(
    request: Request, space: Workspace, scheduler: Scheduler
) -> tuple[UnitCompiler, list[str]]:
    compiler = UnitCompiler(configure(space, request.defines), scheduler)
    preflight.check_memory(compiler.missing(compiler.space.units), scheduler.memory)
    findings = list(check_plan(compiler.space, scheduler).findings)
    findings += check_reuse(request, space.toolchain, space.root / "reuse")
    if not passes(findings):
        raise FindingsError("the plan has errors, so nothing was compiled", findings, space.log)
    return compiler, [f"{finding.severity}: {finding.message}" for finding in findings]


def _native_key(request: Request, space: Workspace) -> str:
    """Of all that reaches the compiled extensions, which the Python package does not."""
    recipe = request.recipe
    return digest_of(
        [
            tree_digest(space.source, skip=package_folder(recipe, space.source)),
            space.toolchain.key,
            request.lock.official and request.lock.official.sha256,
            recipe.arch,
            recipe.project.model_dump(mode="json", include={"targets", "defines", "borrow"}),
            request.defines,
            recipe.targets,
            repr(request.lock.custom.externals if request.lock.custom else {}),
            builder_digest(),
        ]
    )
