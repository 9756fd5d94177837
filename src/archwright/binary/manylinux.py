"""The oldest manylinux platform on which a set of ELF files loads.

Only the C and C++ runtimes count. Libraries such as torch's come from the wheel's dependencies.
"""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from archwright.binary.elf import Elf
from archwright.core.errors import ArchwrightError
from archwright.core.models import Model, read_model
from archwright.gpu.facts import dotted

Numbers = tuple[int, ...]

_VERSION = re.compile(r"(GLIBC|GLIBCXX|CXXABI|GCC)_([0-9]{1,6}(?:\.[0-9]{1,6})*)")
_TAG = re.compile(r"manylinux_([0-9]{1,3})_([0-9]{1,3})_")
_OLD_TAGS = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}
_NAMED_VERSIONS = {"GLIBC_ABI_DT_RELR": "GLIBC_2.36"}


class _Policy(Model):
    format: int = 1
    system_libraries: frozenset[str]
    platforms: dict[str, list[dict[str, str]]]


@cache
def _policy() -> _Policy:
    path = Path(__file__).with_name("manylinux.toml")
    return read_model(_Policy, path)


def _numbers(text: str) -> Numbers:
    return tuple(map(int, text.split(".")))


def is_system_library(soname: str) -> bool:
    """Whether every manylinux system has this library."""
    return soname in _policy().system_libraries


def newest(versions: Iterable[str]) -> dict[str, Numbers]:
    """The newest GLIBC, GLIBCXX, CXXABI and GCC among symbol versions such as `GLIBC_2.17`."""
    found: dict[str, Numbers] = {}
    for version in versions:
        if match := _VERSION.fullmatch(_NAMED_VERSIONS.get(version, version)):
            found[match[1]] = max(found.get(match[1], ()), _numbers(match[2]))
    return found


def runtime_needs(elves: Iterable[Elf]) -> dict[str, Numbers]:
    """The newest versions that are needed of the system's libraries."""
    needs = (need for elf in elves for need in elf.versions_needed)
    return newest(version for library, version in needs if is_system_library(library))


def guaranteed(glibc: Numbers, cpu: str) -> dict[str, Numbers]:
    """What a system with this glibc has at least, in the form of `runtime_needs`."""
    platforms = _policy().platforms[cpu]
    reached = [entry for entry in platforms if _numbers(entry["GLIBC"]) <= glibc] or platforms[:1]
    return {**{name: _numbers(text) for name, text in reached[-1].items()}, "GLIBC": glibc}


def glibc_of_tag(platform: str) -> Numbers | None:
    """(2, 28) for `manylinux_2_28_aarch64`; None for a tag that promises nothing."""
    if match := _TAG.match(platform):
        return (int(match[1]), int(match[2]))
    return _OLD_TAGS.get(platform.partition("_")[0])


def manylinux_tag(elves: Iterable[Elf], at_least: Numbers = (2, 17)) -> str:
    """A platform tag such as `manylinux_2_28_aarch64`, no older than glibc `at_least`."""
    files = [elf for elf in elves if elf.cpu != "cuda"]
    cpus = sorted({elf.cpu for elf in files})
    if len(cpus) != 1 or cpus[0] not in _policy().platforms:
        found = ", ".join(cpus) or "none"
        raise ArchwrightError(f"a wheel's binaries must be for one supported CPU; found {found}")
    needs = runtime_needs(files)
    floor = max(at_least, needs.get("GLIBC", ())[:2])
    later = (_numbers(entry["GLIBC"]) for entry in _policy().platforms[cpus[0]])
    for glibc in (floor, *(version for version in later if version > floor)):
        offered = guaranteed(glibc, cpus[0])
        if all(needs[name] <= offered[name] for name in needs if name != "GLIBC"):
            return f"manylinux_{glibc[0]}_{glibc[1]}_{cpus[0]}"
    listed = ", ".join(f"{name}_{dotted(version)}" for name, version in sorted(needs.items()))
    raise ArchwrightError(
        f"no known manylinux platform has {listed}", fix="Build with an older C++ runtime."
    )
