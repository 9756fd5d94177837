"""A smoke test from start to report."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from archwright.core import machine, progress
from archwright.core.errors import InputError
from archwright.core.files import remove
from archwright.engine.request import read_request
from archwright.environment.load_check import probe_python
from archwright.gpu.catalog import dotted
from archwright.gpu.detect import InstalledGpu
from archwright.recipe.model import Recipe
from archwright.rehearse.served import settings_as_served
from archwright.smoke.checks import LEVELS, Planner, RealModel
from archwright.smoke.choosing import Tested
from archwright.smoke.device import engine_environment
from archwright.smoke.launcher import Check, Launcher, outcome_of
from archwright.smoke.report import REAL_WEIGHTS, Outcome, SmokeReport
from archwright.smoke.settings import SmokeSettings, read_settings
from archwright.smoke.subject import examine, identify
from archwright.store import cache

EXTENSIONS = "load/extensions"
_LOAD_SECONDS = 600


@dataclass(frozen=True)
class Options:
    levels: Sequence[str] = LEVELS
    only: Sequence[str] = ()
    """Shell patterns for the names of checks."""
    model: str | None = None
    """Real weights: a name on the model hub, or a folder."""
    limit: float | None = None
    """Seconds for each check, in place of its own limit."""
    caches: Path | None = None
    """Where to keep compiled kernels between runs; by default each run starts with none."""
    jobs: int | None = None
    memory: int | None = None
    arguments: Sequence[str] = ()
    """For `vllm serve` with `model`; they win over our settings."""


def select(names: list[str], options: Options) -> set[str]:
    names = [name for name in names if name.partition("/")[0] in options.levels]
    chosen = set() if options.only else set(names)
    for text in options.only:
        pattern = text.strip().lower().rstrip("/")
        found = {name for name in names if fnmatchcase(f"{name}/", f"{pattern}/*")}
        if not found:
            raise InputError(f"no check matches {text!r}", fix=f"Choose from: {', '.join(names)}.")
        chosen |= found
    return chosen


def real_model(tested: Tested, settings: SmokeSettings, options: Options) -> RealModel | None:
    if options.model is None:
        return None
    request = read_request([options.model, *options.arguments])
    release, files = tested.recipe_file.recipe.engine, request.files
    chosen = settings_as_served(request, tested.runtime, release, tested.target)
    name = str(files.folder.resolve()) if files and not files.repository else request.model
    return RealModel(name, chosen.arguments, chosen.profile in settings.with_images)


def _load(launcher: Launcher, recipe: Recipe, limit: float) -> Outcome:
    started = time.monotonic()
    with progress.step("Loading the extensions"):
        loaded = probe_python(launcher.python, recipe, limit, env=launcher.environment)
    faults = "; ".join(finding.message for finding in loaded.findings)
    log = launcher.folder / EXTENSIONS / "log.txt"
    log.parent.mkdir(parents=True)
    log.write_text(f"{loaded.output}{faults}\n", encoding="utf-8")
    counts = len(recipe.project.extensions), sum(loaded.operators.values())
    summary = faults or "{} extensions load; {} operators are registered".format(*counts)
    return outcome_of(EXTENSIONS, loaded.ok, summary, time.monotonic() - started, log)


def _usable_memory(gpu: InstalledGpu) -> int:
    """Each check's cost stands for the host and for the GPU, which on GB10 are one memory."""
    host = machine.usable_memory()
    return int(min(0.8 * host, 2 * gpu.memory_bytes) if gpu.memory_bytes else 0.7 * host)


def new_log_folder() -> Path:
    prefix = time.strftime("smoke-%Y%m%d-%H%M%S-")
    return Path(tempfile.mkdtemp(prefix=prefix, dir=cache.area("logs")))


def run_checks(
    launcher: Launcher, recipe: Recipe, checks: Sequence[Check], options: Options, gpu: InstalledGpu
) -> tuple[Outcome, ...]:
    """Load the engine, and then run those of `checks` that the options select."""
    names = [EXTENSIONS, *(check.name for check in checks)]
    chosen = select(names, options)
    if REAL_WEIGHTS in names and REAL_WEIGHTS not in chosen:
        raise InputError(f"--model is for the check {REAL_WEIGHTS}, which is not selected")
    outcomes = {name: Outcome(name=name, status="unselected") for name in names}
    for check in checks:
        if why := check.inapplicable:
            outcomes[check.name] = Outcome(name=check.name, status="inapplicable", summary=why)
    wanted = [check for check in checks if check.name in chosen and not check.inapplicable]
    progress.note(f"logs: {launcher.folder}")
    if EXTENSIONS in chosen:
        outcomes[EXTENSIONS] = _load(launcher, recipe, options.limit or _LOAD_SECONDS)
    if outcomes[EXTENSIONS].status == "failed":
        for name in (check.name for check in wanted):
            outcomes[name] = Outcome(name=name, status="skipped", summary="the engine did not load")
    elif wanted:
        jobs = options.jobs or machine.usable_cores()
        try:
            with progress.step(f"Running {len(wanted)} checks on {gpu.name}"):
                outcomes |= launcher.run_all(wanted, jobs, options.memory or _usable_memory(gpu))
        finally:
            remove(launcher.folder / "caches")
    return tuple(outcomes.values())


def smoke(tested: Tested, options: Options) -> SmokeReport:
    started, python, gpu = time.monotonic(), tested.python, tested.target.installed
    assert gpu
    recipe, settings = tested.recipe_file.recipe, read_settings(tested.recipe_file)
    real, folder = real_model(tested, settings, options), new_log_folder()
    launcher = Launcher(python, folder, engine_environment(gpu))
    launcher.prepare()
    subject = examine(launcher, recipe.package, settings.packages)
    wheel_name, wheel_hash = identify(subject, python, tested.wheel)
    caches = (options.caches or folder / "caches").absolute()
    planner = Planner(settings, recipe.engine, tested.target, folder, caches, options.limit)
    checks = planner.checks(subject, real, options.only)
    outcomes = run_checks(launcher, recipe, checks, options, gpu)
    return SmokeReport(
        recipe=recipe.name,
        gpu=gpu.name,
        capability=dotted(gpu.capability),
        driver=gpu.driver,
        wheel=wheel_name,
        wheel_sha256=wheel_hash,
        versions=subject.versions,
        seconds=round(time.monotonic() - started, 1),
        checks=outcomes,
    )
