"""A smoke test of a wheel for 12.x on a Hopper GPU, with its kernels lowered."""

import json
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from huggingface_hub import constants as hub

from archwright.core.errors import ArchwrightError, InputError
from archwright.core.files import remove
from archwright.core.machine import host_cpu
from archwright.core.scheduler import Scheduler
from archwright.environment.find import cached_runtime, fits, known_runtimes
from archwright.environment.layout import Runtime
from archwright.environment.probes.lowered import HOPPER_KERNELS
from archwright.environment.probing import socket_folder
from archwright.gpu.arch import Arch, parse_arch
from archwright.gpu.catalog import dotted
from archwright.gpu.facts import facts
from archwright.gpu.target import Target, choose_target, own_target
from archwright.lowering.bundle import FILE_NAME, Bundle, make_bundle, read_bundle
from archwright.lowering.environment import lower_at_first_use, mirror, show_as
from archwright.lowering.host_code import host_wheel
from archwright.lowering.modules import BuiltWheel
from archwright.lowering.rewriting import HOPPER
from archwright.recipe.catalog import find_recipe
from archwright.smoke.checks import Planner
from archwright.smoke.choosing import Tested
from archwright.smoke.device import engine_environment
from archwright.smoke.launcher import Launcher
from archwright.smoke.report import Computed, Outcome, SmokeReport
from archwright.smoke.run import Options, new_log_folder, real_model, run_checks
from archwright.smoke.settings import SmokeSettings, read_settings
from archwright.smoke.subject import examine
from archwright.store import cache
from archwright.wheels.choose import WheelQuery, choose_wheel
from archwright.wheels.named import obtain, official_wheel


def shown_target(name: str) -> Target:
    target = choose_target(name)
    if target.arch.major != 12:
        raise InputError(
            f"only a GPU of capability 12.x can be computed, and {name} is {target.arch}",
            fix="Use --as gb10 or --as rtx5090.",
        )
    return target


def require_hopper() -> Target:
    if target := own_target(HOPPER):
        return target
    raise ArchwrightError(
        "--as needs an H100 or H200, and this machine shows none, so nothing was tested",
        fix="With --prepare, the kernels are lowered here for a machine that has one.",
    )


def _require_fit(wheel: str, arch: Arch, target: Target) -> None:
    if not arch.runs_on(target.gpu.capability):
        raise InputError(f"{wheel} is for {arch}, which does not run on {target.gpu.name}")


def prepare(query: WheelQuery, target: Target, folder: Path, scheduler: Scheduler) -> Bundle:
    """Lower a wheel into `folder`. This needs no GPU."""
    if folder.is_dir() and any(folder.iterdir()) and not (folder / FILE_NAME).is_file():
        raise InputError(f"{folder} holds other files", fix="Name a new or empty folder.")
    wheel = obtain(choose_wheel(query, target))
    with tempfile.TemporaryDirectory(dir=cache.area("work"), prefix="lowering-") as scratch:
        built = BuiltWheel(wheel, Path(scratch))
        _require_fit(wheel.name, built.arch, target)
        return make_bundle(built, host_wheel(built), folder, scheduler)


def _locked_packages(python: Path | None, release: str) -> Runtime:
    """Any environment of the release will do, since all of them have its locked packages."""
    if not python:
        known = (
            each for each in known_runtimes(release=release) if each.record().cpu == host_cpu()
        )
        return next(known, None) or cached_runtime(official_wheel(release, host_cpu()))
    runtime = Runtime(python.parent.parent)
    if not (runtime.is_ours and fits(runtime, None, release)):
        raise InputError(
            f"{runtime.folder} is not an environment of vLLM {release} that archwright made",
            fix="Leave out --python, or make one with `archwright install`.",
        )
    return runtime


def _own_caches(settings: SmokeSettings, caches: Path, scratch: Path) -> dict[str, str]:
    """Lowered code is cached under the names of code for 12.x, so no check may share a cache."""
    places = {name: text for name, text in settings.isolation.items() if "{caches}" in text}
    return {name: text.replace("{caches}", str(caches)) for name, text in places.items()} | {
        "HOME": str(caches),
        "XDG_CACHE_HOME": str(caches / ".cache"),
        "TMPDIR": str(scratch),
        "HF_HOME": hub.HF_HOME,
    }


def _with_listing(outcome: Outcome, folder: Path) -> Outcome:
    if not (file := folder / outcome.name / HOPPER_KERNELS).exists():
        return outcome
    return outcome.model_copy(update={"hopper_kernels": tuple(json.loads(file.read_text()))})


def compute(
    prepared: Path, target: Target, hopper: Target, python: Path | None, options: Options
) -> SmokeReport:
    """Run the checks on `hopper` as `target`, with the locked packages of `python`."""
    started, bundle, gpu = time.monotonic(), read_bundle(prepared), hopper.installed
    assert gpu
    _require_fit(bundle.wheel, parse_arch(bundle.arch), target)
    file, base = find_recipe(bundle.arch, bundle.engine), _locked_packages(python, bundle.engine)
    # With the newest driver an official wheel needs no cure for its PTX, and ours needs none.
    newest = replace(target, driver=facts().drivers[-1])
    settings = read_settings(file)
    real, folder = (
        real_model(Tested(file, newest, base.python), settings, options),
        new_log_folder(),
    )
    caches = folder / "caches"
    try:
        with socket_folder() as scratch:
            runtime, variables = mirror(base, prepared, folder / "env"), engine_environment(gpu)
            variables |= show_as(target, runtime, variables) | _own_caches(
                settings, caches, scratch
            )
            variables |= lower_at_first_use(runtime, base, folder / "code", bundle.kernels)
            launcher = Launcher(runtime.python, folder, variables)
            launcher.prepare()
            subject = examine(launcher, file.recipe.package, settings.packages)
            planner = Planner(
                settings, bundle.engine, target, folder, caches, options.limit, hopper
            )
            checks = planner.checks(subject, real, options.only)
            outcomes = run_checks(launcher, file.recipe, checks, options, gpu)
    finally:
        remove(folder / "env")
    return SmokeReport(
        recipe=bundle.recipe,
        gpu=gpu.name,
        capability=dotted(gpu.capability),
        driver=gpu.driver,
        wheel=bundle.wheel,
        wheel_sha256=bundle.wheel_sha256,
        versions=subject.versions,
        seconds=round(time.monotonic() - started, 1),
        computed=Computed(
            gpu=target.hardware.card.name, host_code=bundle.host_code, modules=bundle.modules
        ),
        checks=tuple(_with_listing(outcome, folder) for outcome in outcomes),
    )
