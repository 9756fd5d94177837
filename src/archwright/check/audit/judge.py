"""Runs every check on a target."""

import platform
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import get_args

from archwright.binary.elf import is_elf
from archwright.binary.manylinux import Numbers
from archwright.check.audit import by_library, platforms, system, targets
from archwright.check.audit.dependencies import Dependencies, host_runtimes
from archwright.check.audit.engine import EngineResult, judge_engine
from archwright.check.audit.installed import site_folders
from archwright.check.audit.inventory import Machine, Package
from archwright.check.audit.linking import check_search_paths
from archwright.check.audit.report import AuditReport, LibraryRow, count_states
from archwright.check.audit.symbols import check_symbols
from archwright.check.audit.torch_build import check_torch_version, torch_requirement
from archwright.core.errors import InputError
from archwright.core.files import sha256_file
from archwright.core.findings import Finding, Severity
from archwright.core.machine import CPUS, Cpu
from archwright.gpu.catalog import Driver, Gpu, driver_for_cuda, find_driver
from archwright.store import evidence
from archwright.wheels.named import find_required, obtain


def audit(
    target: Path,
    gpu: Gpu,
    driver: Driver | None = None,
    *,
    cpu: Cpu | None = None,
    libraries: Sequence[Path] = (),
    fetch_torch: bool = False,
    native_only: bool = False,
    glibc: Numbers | None = None,
    this_system: bool = False,
    record: bool = True,
    typed_as: str | None = None,
) -> AuditReport:
    """Judge a wheel, a library, an environment or a folder for a GPU.

    `driver` defaults to the first that supports both the GPU and the target's CUDA, and `cpu` to
    any that the GPU is paired with. `libraries` are folders, wheels or libraries that supply
    undefined symbols; `fetch_torch` adds the torch wheel that the target asks for. With
    `native_only`, any module that has only PTX for the GPU is an error. With `this_system`,
    this machine's C and C++ runtimes are the ones that must do. With `record`, a wheel that passes
    is noted in the evidence store. `typed_as` is the user's name for the target.
    """
    target = targets.environment_of(target)
    packages = targets.read_target(target, gpu.capability)
    subjects = [package for package in packages if package.subject]
    is_wheel = target.is_file() and not is_elf(target)
    machine = Machine(
        gpu=gpu,
        driver=driver or _first_driver(gpu, subjects),
        cpus=(cpu,) if cpu else gpu.cpus,
        glibc=glibc or (None if this_system else gpu.glibc),
    )
    for package in subjects:
        platforms.set_aside_helpers(package, machine)
    places = [*libraries, *_surroundings(target, is_wheel)]
    places += _pinned_torch(subjects) if fetch_torch else []
    dependencies = Dependencies(places + (host_runtimes() if this_system else []))

    engine = next((package for package in packages if package.is_engine), None)
    name = typed_as or str(target)
    result = judge_engine(engine, machine, name if is_wheel else None) if engine else EngineResult()
    findings = [
        *_check_machine(machine),
        *result.findings,
        *by_library.judge_libraries([each for each in packages if each is not engine], machine),
        *by_library.doubts(packages, machine),
        *(by_library.require_native(subjects, machine) if native_only else ()),
        *check_symbols(packages, dependencies),
        *(note for package in packages for note in package.notes),
    ]
    for package in subjects:
        findings += platforms.check_platform(package, machine)
        if is_wheel and (installs_on := machine.glibc or (this_system and _own_glibc())):
            findings += platforms.check_installable(package, machine, installs_on)
        findings += check_search_paths(package)
        findings += system.check_driver(package, machine.driver)
        findings += system.check_cuda(package, dependencies)
        findings += system.check_runtimes(package, machine, dependencies)
        findings += check_torch_version(package, platforms.cpu_of(package) or "", dependencies)
        if target.is_dir() and package.whole and len(packages) > 1:
            findings += system.check_installed(package, dependencies)

    report = AuditReport(
        target=name,
        subject=str(subjects[0]) if len(subjects) == 1 else name,
        machine=machine,
        driver_assumed=driver is None,
        libraries=tuple(
            LibraryRow(
                str(package),
                each.path,
                each.elf.cpu,
                count_states(map(machine.place, each.modules)),
            )
            for package in packages
            for each in package.gpu_code
        ),
        families=result.families,
        first_use=result.first_use,
        findings=tuple(sorted(findings, key=lambda each: get_args(Severity).index(each.severity))),
    )
    if record and is_wheel and report.verdict in ("passed", "partial"):
        _record(target, report)
    return report


def _own_glibc() -> Numbers:
    return tuple(map(int, filter(str.isdigit, platform.libc_ver()[1].split("."))))


def _first_driver(gpu: Gpu, subjects: Sequence[Package]) -> Driver:
    majors = [major for package in subjects for major in system.cuda_majors(package)]
    for_cuda = driver_for_cuda((max(majors), 0)) if majors else None
    return find_driver(max(gpu.driver, for_cuda.branch if for_cuda else 0))


def _surroundings(target: Path, is_wheel: bool) -> list[Path]:
    """The folders of an installed target's dependencies."""
    if is_wheel:
        return []
    if target.is_dir() and site_folders(target):
        return [target]
    sites = [
        up for up in target.absolute().parents if up.name in ("site-packages", "dist-packages")
    ]
    return sites[:1]


def _pinned_torch(subjects: Sequence[Package]) -> list[Path]:
    for package in subjects:
        for cpu in CPUS:
            if cpu == platforms.cpu_of(package) and (wanted := torch_requirement(package, cpu)):
                return [obtain(find_required(wanted, cpu))]
    raise InputError(
        "the target does not say which torch it needs",
        fix="Name a torch wheel or an environment with --libraries.",
    )


def _check_machine(machine: Machine) -> Iterator[Finding]:
    gpu = machine.gpu
    if machine.driver.branch < gpu.driver:
        message = f"Driver {machine.driver.branch} does not support {gpu.name}."
        yield Finding("driver-too-old", "error", message, f"Install driver {gpu.driver} or later.")


def _record(wheel: Path, report: AuditReport) -> None:
    proof = evidence.Proof(
        stage="audited",
        ok=True,
        on=f"{report.machine.gpu.name}, driver {report.machine.driver.branch}",
        detail=", ".join(f"{count} {state}" for state, count in report.modules.items()),
    )
    with suppress(OSError):  # The verdict stands where the cache is read-only.
        evidence.record(sha256_file(wheel), proof)
