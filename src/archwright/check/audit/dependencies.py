"""Finds the libraries that a library needs: in its own package, then in folders and wheels."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from archwright.binary.elf import Elf, read_elf
from archwright.binary.manylinux import is_system_library
from archwright.binary.reading import FormatError
from archwright.binary.wheel import Wheel
from archwright.check.audit.inventory import LIBRARY_NAME, Library
from archwright.check.audit.loose import binaries_under
from archwright.core.errors import InputError
from archwright.core.files import read_text

TORCH = "libtorch_cpu.so"


@dataclass(frozen=True)
class Provider:
    elf: Elf
    torch: str | None = None
    """torch's version, if this is torch's main library."""

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(symbol.name for symbol in self.elf.defined)


@dataclass(frozen=True)
class Closure:
    """What the loader brings in for one library, by soname."""

    found: dict[str, Provider]
    missing: frozenset[str]


class Dependencies:
    """Libraries are read when they are first asked for. Of two, the earlier place wins."""

    def __init__(self, places: Sequence[Path]) -> None:
        self._places: dict[str, list[tuple[Path, str | None]]] = defaultdict(list)
        self._read: dict[tuple[str, str], Provider | None] = {}
        for place in places:
            if place.is_dir():
                for path in binaries_under(place):
                    if _is_loaded(path, place):
                        self._places[path.name].append((path, None))
            elif LIBRARY_NAME.search(place.name) and place.is_file():
                self._places[place.name].append((place, None))
            elif place.is_file():
                with Wheel(place) as wheel:
                    for member in filter(LIBRARY_NAME.search, wheel.members):
                        self._places[member.rpartition("/")[2]].append((place, member))
            else:
                raise InputError(f"{place} is not a folder, a wheel or a library")

    def sonames(self) -> Iterable[str]:
        return self._places

    def find(self, soname: str, cpu: str) -> Provider | None:
        if (soname, cpu) not in self._read:
            candidates = (_provider(*place) for place in self._places.get(soname, ()))
            fitting = (each for each in candidates if each and each.elf.cpu == cpu)
            self._read[soname, cpu] = next(fitting, None)
        return self._read[soname, cpu]

    def closure(self, library: Library, own: dict[str, Provider]) -> Closure:
        found: dict[str, Provider] = {}
        missing: set[str] = set()
        waiting = list(library.elf.needed)
        while waiting:
            soname = waiting.pop()
            if soname in found or soname in missing:
                continue
            if provider := own.get(soname) or self.find(soname, library.elf.cpu):
                found[soname] = provider
                waiting += provider.elf.needed
            else:
                missing.add(soname)
        return Closure(found, frozenset(missing))


def _is_loaded(path: Path, place: Path) -> bool:
    """Stubs, and the C runtimes that compilers keep deep in their folders, only serve to link."""
    if is_system_library(path.name):
        return path.parent in (place, place / "lib", place / "lib64")
    return path.parent.name != "stubs"


def _provider(path: Path, member: str | None) -> Provider | None:
    """The library in a file; None if the loader would skip it, as with a linker script."""
    version_file = None
    try:
        if member is None:
            elf = read_elf(path)
            if path.name == TORCH and (path.parent.parent / "version.py").is_file():
                version_file = read_text(path.parent.parent / "version.py")
            version = re.search(r"__version__ = ['\"]([^'\"]+)", version_file or "")
            return Provider(elf, version and version[1])
        with Wheel(path) as wheel, tempfile.TemporaryFile() as copy:
            wheel.copy(member, copy)
            return Provider(read_elf(copy), wheel.version if wheel.name == "torch" else None)
    except (FormatError, PermissionError):
        return None


def _host_runtime_folder() -> Path | None:
    """The folder of this machine's C library."""
    try:
        loaded = Path("/proc/self/maps").read_text(errors="replace")
    except OSError:
        return None
    found = re.search(r" (/\S+)/libc[.-][^/\s]*$", loaded, re.MULTILINE)
    return Path(found[1]) if found else None


def host_runtimes() -> list[Path]:
    """This machine's copies of the libraries that every system has."""
    folder = _host_runtime_folder()
    paths = folder.iterdir() if folder else ()
    return sorted(path for path in paths if is_system_library(path.name) and path.is_file())


@cache
def runtime_names() -> frozenset[str]:
    """The symbols of this machine's system libraries, which are much the same on every CPU."""
    providers = (_provider(path, None) for path in host_runtimes())
    return frozenset(name for provider in providers if provider for name in provider.names)
