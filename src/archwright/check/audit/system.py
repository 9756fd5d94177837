"""Checks a package against the machine: CUDA major version, glibc and libstdc++."""

import re
from collections.abc import Iterable, Iterator

from archwright.binary import manylinux
from archwright.binary.manylinux import Numbers
from archwright.check.audit.dependencies import TORCH, Dependencies
from archwright.check.audit.inventory import Machine, Package
from archwright.check.audit.platforms import cpu_of
from archwright.check.audit.suppliers import owner_of
from archwright.core.findings import Finding, Severity
from archwright.core.machine import CPUS
from archwright.core.text import listed
from archwright.gpu.catalog import Driver, dotted, driver_for_cuda

# These libraries are numbered as CUDA is. auditwheel adds a hash to the name of a bundled one.
_CUDA_LIBRARY = re.compile(
    r"lib(?:cudart|nvrtc|cublas|cublasLt)(?:-[0-9a-f]+)?\.so\.([0-9]{1,3})\b"
)
_RUNTIMES = {
    "GLIBC": "libc.so.6",
    "GLIBCXX": "libstdc++.so.6",
    "CXXABI": "libstdc++.so.6",
    "GCC": "libgcc_s.so.1",
}


def _majors(sonames: Iterable[str]) -> set[int]:
    return {int(found[1]) for found in map(_CUDA_LIBRARY.match, sonames) if found}


def _linked_majors(package: Package) -> set[int]:
    return _majors(soname for library in package.libraries for soname in library.elf.needed)


def cuda_majors(package: Package) -> set[int]:
    """The major versions of the CUDA libraries that it needs or has linked in."""
    static = {library.static_cuda for library in package.libraries if library.static_cuda}
    return _linked_majors(package) | static


def _built_for(package: Package, majors: set[int]) -> str:
    return f"{package} is built for CUDA {' and '.join(map(str, sorted(majors)))}"


def check_driver(package: Package, driver: Driver) -> Iterator[Finding]:
    majors = cuda_majors(package)
    # A package with a library for each major version chooses among them as it starts.
    needed = (max if package.is_engine else min)(majors, default=0)
    if needed > driver.cuda[0]:
        first = driver_for_cuda((needed, 0))
        built = _built_for(package, majors)
        message = f"{built}, and driver {driver.branch} runs CUDA up to {driver.cuda[0]}.x."
        fix = f"Install driver {first.branch} or later." if first else "Install a newer driver."
        yield Finding("cuda-major", "error" if driver.known else "unchecked", message, fix)


def check_cuda(package: Package, dependencies: Dependencies) -> Iterator[Finding]:
    """A runtime that is linked into a library needs no other, so it does not count here."""
    if not (majors := _linked_majors(package)):
        return
    built, needed = _built_for(package, majors), max(majors)
    if len(majors) > 1 and package.is_engine:
        yield Finding(
            "cuda-major", "error", f"{built} at once.", "Build all of it with one toolkit."
        )
    links_torch = any(TORCH in library.elf.needed for library in package.libraries)
    torch = dependencies.find("libc10_cuda.so", cpu_of(package) or "") if links_torch else None
    of_torch = _majors(torch.elf.needed) if torch else set()
    at_hand = of_torch or _majors(dependencies.sonames())
    if at_hand and not at_hand & majors:
        what = "the available torch is" if of_torch else "the available CUDA libraries are"
        message = f"{built}, and {what} for CUDA {max(at_hand)}."
        fix = (
            f"Install torch and CUDA's libraries for CUDA {needed}, or a build for {max(at_hand)}."
        )
        yield Finding("cuda-major", "error", message, fix)


def check_installed(package: Package, dependencies: Dependencies) -> Iterator[Finding]:
    """Report the torch and CUDA libraries that a package links and its environment lacks."""
    missing = [
        soname
        for library in package.libraries
        for soname in library.elf.needed
        if owner_of(soname) in ("torch", "the CUDA runtime", "CUDA's libraries")
        and soname not in dependencies.sonames()
    ]
    if missing:
        message = f"{package} needs {listed(missing)}, which the environment does not hold."
        fix = "Install them, or name the system's folders that hold them with --libraries."
        yield Finding("missing-library", "warning", message, fix)


def _shortfall(needs: dict[str, Numbers], offered: dict[str, Numbers]) -> list[str]:
    return [name for name in _RUNTIMES if name in offered and needs.get(name, ()) > offered[name]]


def check_runtimes(
    package: Package, machine: Machine, dependencies: Dependencies
) -> Iterator[Finding]:
    cpu = cpu_of(package)
    if cpu not in CPUS:
        return
    needs = manylinux.runtime_needs(library.elf for library in package.libraries)

    def spelled(names: Iterable[str], versions: dict[str, Numbers] = needs) -> str:
        return listed(f"{name}_{dotted(versions[name])}" for name in names)

    offered = manylinux.guaranteed(machine.glibc, cpu) if machine.glibc else {}
    for name, soname in _RUNTIMES.items():
        if not (name == "GLIBC" and machine.glibc) and (provider := dependencies.find(soname, cpu)):
            offered[name] = manylinux.newest(provider.elf.versions_defined).get(name, (0,))
    short = _shortfall(needs, offered)
    for code, names in (("glibc", {"GLIBC"}), ("libstdcxx", set(_RUNTIMES) - {"GLIBC"})):
        if lacking := [name for name in short if name in names]:
            has = spelled(lacking, offered)
            message = f"{package} needs {spelled(lacking)}, and the system has {has}."
            fix = "Run it on a newer system or in a container, or build it against an older one."
            yield Finding(f"{code}-too-old", "error", message, fix)
    if unknown := [name for name in ("GLIBC", "GLIBCXX") if name in needs and name not in offered]:
        message = f"{package} needs {spelled(unknown)}; what the system has is not known."
        yield Finding("system-unchecked", "unchecked", message, "Give its version with --glibc.")
    promises = sorted(filter(None, map(manylinux.glibc_of_tag, package.platforms)))
    if promises and (beyond := _shortfall(needs, manylinux.guaranteed(promises[0], cpu))):
        message = (
            f"{package} is tagged {listed(package.platforms)}, but needs {spelled(beyond)}: it "
            "installs on systems where it cannot load."
        )
        severity: Severity = "error" if package.manifest else "warning"
        yield Finding("wrong-tag", severity, message, "Give it the manylinux tag that it meets.")
