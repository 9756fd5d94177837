"""A smoke test of a wheel for 12.x on a Hopper GPU, with its kernels lowered."""

import json
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from archwright.core import machine, progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.files import remove
from archwright.core.scheduler import Scheduler
from archwright.core.text import listed
from archwright.gpu.arch import Arch, parse_arch
from archwright.gpu.catalog import dotted
from archwright.gpu.detect import InstalledGpu
from archwright.gpu.hardware import Hardware
from archwright.gpu.target import Target, choose_target, own_gpu
from archwright.lowering import ptxas
from archwright.lowering.bundle import FILE_NAME, Bundle, make_bundle, open_bundle
from archwright.lowering.modules import BuiltWheel
from archwright.lowering.rewriting import HOPPER
from archwright.lowering.shown_gpu import compile_shown_gpu
from archwright.recipe.catalog import find_recipe
from archwright.smoke.checks import LEVELS, Planner
from archwright.smoke.device import engine_environment
from archwright.smoke.launcher import Check, Launcher
from archwright.smoke.report import Computed, Outcome, SmokeReport
from archwright.smoke.run import EXTENSIONS, Options, memory_for_checks, new_log_folder, select
from archwright.smoke.settings import SmokeSettings, read_settings
from archwright.smoke.subject import Subject, examine
from archwright.store import cache
from archwright.wheels.choose import WheelQuery, choose_wheel
from archwright.wheels.named import obtain


def shown_target(name: str) -> Target:
    target = choose_target(name)
    if target.arch.major != 12:
        raise InputError(
            f"only a GPU of capability 12.x can be computed, and {name} is {target.arch}",
            fix="Use --as gb10 or --as rtx5090.",
        )
    return target


def require_hopper() -> InstalledGpu:
    if gpu := own_gpu(HOPPER):
        return gpu
    raise ArchwrightError(
        "--as needs an H100 or H200, and this machine shows none, so nothing was tested",
        fix="With --prepare, the kernels are lowered here for a machine that has one.",
    )


def _require_fit(wheel: str, arch: Arch, target: Target) -> None:
    if not arch.runs_on(target.gpu.capability):
        raise InputError(f"{wheel} is for {arch}, which does not run on {target.gpu.name}")


def _settings(arch: str, engine: str) -> SmokeSettings:
    settings = read_settings(find_recipe(arch, engine))
    if not settings.computed:
        raise InputError(f"no check of vLLM {engine} can be computed on Hopper yet")
    return settings


def prepare(query: WheelQuery, target: Target, folder: Path, scheduler: Scheduler) -> Bundle:
    """Lower the kernels that the checks launch, into `folder`. This needs no GPU."""
    if folder.is_dir() and any(folder.iterdir()) and not (folder / FILE_NAME).is_file():
        raise InputError(f"{folder} holds other files", fix="Name a new or empty folder.")
    wheel = obtain(choose_wheel(query, target))
    with tempfile.TemporaryDirectory(dir=cache.area("work"), prefix="lowering-") as scratch:
        built = BuiltWheel(wheel, Path(scratch))
        _require_fit(wheel.name, built.arch, target)
        settings = _settings(built.manifest.arch, built.release)
        wanted: dict[str, list[str]] = {}
        for name, patterns in settings.computed.items():
            for extension in settings.kernels[name].extensions:
                wanted.setdefault(f"{extension.replace('.', '/')}.abi3.so", []).extend(patterns)
        return make_bundle(built, wanted, folder, scheduler)


def _chosen(names: list[str], possible: tuple[str, ...], options: Options) -> set[str]:
    """Leave out what cannot be computed, unless a level or a pattern asks for nothing else."""
    parts = [replace(options, only=[text]) for text in options.only]
    if not parts and set(options.levels) != set(LEVELS):
        parts = [replace(options, levels=[level]) for level in options.levels]
    for asked in (select(names, part) for part in parts):
        if asked.isdisjoint(possible):
            raise InputError(
                f"{listed(sorted(asked), 3)} cannot be computed on Hopper yet",
                fix=f"Choose from: {', '.join(possible)}.",
            )
    return select(names, options).intersection(possible)


def _showing(hardware: Hardware, gpu: InstalledGpu, folder: Path) -> dict[str, str]:
    """LD_PRELOAD cannot hold a path with a space, so the library is found by its name."""
    library, variables = compile_shown_gpu(hardware, folder / "site"), engine_environment(gpu)
    search = filter(None, (str(library.parent), variables.get("LD_LIBRARY_PATH")))
    return variables | {
        "LD_PRELOAD": library.name,
        "LD_LIBRARY_PATH": os.pathsep.join(search),
        "PYTHONPATH": str(folder / "site"),
    }


def compute(
    prepared: Path, target: Target, gpu: InstalledGpu, python: Path, options: Options
) -> SmokeReport:
    """Run the checks on `gpu` as `target`, with the torch and Triton of `python`."""
    started, folder = time.monotonic(), new_log_folder()
    bundle = open_bundle(prepared, folder / "site")
    _require_fit(bundle.wheel, parse_arch(bundle.arch), target)
    settings, hardware = _settings(bundle.arch, bundle.engine), target.hardware
    planner = Planner(settings, bundle.engine, target, folder, folder / "caches", options.limit)
    checks = planner.checks(Subject({}, folder, ()), None)
    names, possible = [EXTENSIONS, *(check.name for check in checks)], settings.computed_checks
    chosen = _chosen(names, possible, options)
    launcher = Launcher(python, folder, _showing(hardware, gpu, folder))
    launcher.prepare()
    versions = examine(launcher, "torch", ("triton",)).versions
    common = {
        "capability": target.gpu.capability,
        "ptxas": str(ptxas.write_script(folder / "ptxas")),
        "bundle": str(prepared.absolute() / FILE_NAME),
    }

    def listing(name: str) -> Path:
        return folder / name / "hopper.json"

    def lowered(check: Check) -> Check:
        arguments = {**check.arguments, **common, "output": str(listing(check.name))}
        return replace(check, probe="lowered:compare", arguments=arguments)

    outcomes = {
        name: Outcome(
            name=name,
            status="unselected",
            summary="" if name in possible else "cannot be computed on Hopper yet",
        )
        for name in names
    }
    wanted = [lowered(check) for check in checks if check.name in chosen]
    progress.note(f"logs: {folder}")
    jobs, memory = options.jobs or machine.usable_cores(), options.memory or memory_for_checks(gpu)
    try:
        with progress.step(f"Computing {len(wanted)} checks as {hardware.card.name} on {gpu.name}"):
            for name, outcome in launcher.run_all(wanted, jobs, memory).items():
                own = json.loads(listing(name).read_text()) if listing(name).exists() else ()
                outcomes[name] = outcome.model_copy(update={"hopper_kernels": tuple(own) or None})
    finally:
        remove(folder / "caches")
        for library in bundle.libraries:
            remove(folder / "site" / library)
    return SmokeReport(
        recipe=bundle.recipe,
        gpu=gpu.name,
        capability=dotted(gpu.capability),
        driver=gpu.driver,
        wheel=bundle.wheel,
        wheel_sha256=bundle.wheel_sha256,
        versions=versions,
        seconds=round(time.monotonic() - started, 1),
        computed=Computed(
            gpu=hardware.card.name,
            host_code=bundle.host_code,
            checks=possible,
            modules=bundle.modules,
        ),
        checks=tuple(outcomes.values()),
    )
