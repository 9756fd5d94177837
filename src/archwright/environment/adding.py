"""Adds an environment for a wheel to this machine: checks that it fits, and finds it a place."""

import itertools
import platform
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from archwright.core.errors import InputError
from archwright.core.findings import Finding
from archwright.core.machine import host_cpu, parse_cpu
from archwright.environment.find import runtime_at
from archwright.environment.install import Installed, install, was_made_from
from archwright.environment.layout import DEFAULT_FOLDER, locked
from archwright.environment.published_warm import fetch_warm
from archwright.environment.registry import remember
from archwright.gpu.arch import parse_arch
from archwright.gpu.catalog import driver_for_cuda
from archwright.gpu.detect import InstalledGpu
from archwright.gpu.target import choose_target, own_gpu
from archwright.recipe.catalog import CANARY, releases
from archwright.wheels.choose import NoWheelError, WheelQuery, choose_wheel
from archwright.wheels.named import ENGINE, locate, obtain
from archwright.wheels.official import WheelInfo, describe_wheel


def compatibility_findings(manifest: WheelInfo, gpu: InstalledGpu | None) -> list[Finding]:
    """Why the wheel would not serve on this machine, which has `gpu`."""
    recipe, lock = locked(manifest)
    found = []
    if lock.cpu != host_cpu():
        message = f"the wheel is for {lock.cpu}, and this machine is {host_cpu()}"
        found.append(Finding("wrong-cpu", "error", message, "Take the wheel for this CPU."))
    library, release = platform.libc_ver()
    if library == "glibc" and Version(release) < Version(need := recipe.packages.runtime_glibc):
        message = f"the locked packages need glibc {need}, and this machine has {release}"
        found.append(Finding("old-glibc", "error", message, "Use the image instead."))
    if not gpu:
        found.append(Finding("no-gpu", "unchecked", "there is no GPU or driver here to check"))
    elif not recipe.target.runs_on(gpu.capability):
        message = f"the wheel is for {recipe.arch}, which does not run on {gpu.name}"
        found.append(Finding("wrong-gpu", "error", message, "Take the wheel for this GPU."))
    major = Version(recipe.cuda).major
    if gpu and gpu.loaded_driver.cuda[0] < major:
        first = driver_for_cuda((major, 0))
        message = f"driver {gpu.driver} cannot run CUDA {recipe.cuda_release}"
        fix = f"Install driver {first.branch} or later." if first else "Install a newer driver."
        found.append(Finding("old-driver", "error", message, fix))
    if manifest.models:
        message = f"the wheel has only the kernels for {', '.join(manifest.models)}"
        found.append(Finding("pruned-wheel", "warning", message))
    return found


def require_fit(manifest: WheelInfo, gpu: InstalledGpu | None) -> None:
    for finding in compatibility_findings(manifest, gpu):
        if finding.severity == "error":
            raise InputError(finding.message, fix=finding.fix)


def wheel_to_install(query: WheelQuery, arch: str | None, cpu: str | None) -> Path:
    """A named wheel needs no GPU here, and no `arch`."""
    if query.wheel is not None:
        return locate(query.wheel, parse_cpu(cpu or host_cpu()))
    target = choose_target(arch=arch, cpu=cpu or host_cpu(), option="--arch")
    try:
        return obtain(choose_wheel(query, target))
    except NoWheelError as error:
        if (release := query.release or releases()[0]) != CANARY:
            error.fix = (
                f"{error.fix} `archwright install {ENGINE}=={release}` takes the official one."
            )
        raise


def place_for(wheel: Path, folder: Path) -> Path:
    """`folder`, unless it holds the environment of another wheel; then a new folder beside it."""
    first = runtime_at(folder)
    if not first.is_ours or was_made_from(first, wheel):
        return first.folder
    name = f"{DEFAULT_FOLDER}-{wheel.name.split('-')[1]}"
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(
        other.folder
        for other in (runtime_at(first.folder.with_name(each)) for each in names)
        if not other.folder.exists() or was_made_from(other, wheel)
    )


def add_environment(
    wheel: Path,
    folder: Path | None = None,
    *,
    warm: Path | None = None,
    index: str | None = None,
    arch: str | None = None,
    cpu: str | None = None,
) -> Installed:
    """Install the wheel, and remember it. Without `folder`, it becomes the default.

    Whoever names `arch` or `cpu` is preparing for another machine, or for a driver yet to come.
    """
    manifest = describe_wheel(wheel, arch)
    other_gpu = arch and not parse_arch(manifest.arch).runs_on(parse_arch(arch).capability)
    if other_gpu or (cpu and parse_cpu(cpu) != manifest.cpu):
        raise InputError(f"{wheel.name} is for {manifest.arch} on {manifest.cpu}")
    waived = {"wrong-gpu": arch, "old-driver": arch, "wrong-cpu": cpu, "old-glibc": cpu}
    faults = compatibility_findings(manifest, own_gpu(parse_arch(manifest.arch)) or own_gpu())
    findings = [replace(f, severity="warning") if waived.get(f.code) else f for f in faults]
    for finding in findings:
        if finding.severity == "error":
            option = "--arch" if finding.code in ("wrong-gpu", "old-driver") else "--cpu"
            raise InputError(finding.message, fix=f"{finding.fix} To go on anyway, pass {option}.")
    warm = warm or (fetch_warm(index, manifest) if index else None)
    installed = install(wheel, folder or place_for(wheel, DEFAULT_FOLDER), warm, arch)
    if manifest.package == ENGINE:
        runs_here = not any(fault.severity == "error" for fault in faults)
        here = [runtime.folder for runtime in [runtime_at(DEFAULT_FOLDER)] if runtime.is_ours]
        remember(installed.runtime.folder, replaces=here if runs_here and not folder else None)
    return replace(installed, findings=(*findings, *installed.findings))
