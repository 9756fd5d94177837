"""Installs wheel files as they are: no resolver, no index, hard-linked from the cache.

uv trusts the copies that it has unpacked, but an edit to any link changes them. So we compare
what it installed with the wheels, and have it unpack a damaged one again.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from archwright.binary.wheel import Wheel
from archwright.core import progress
from archwright.core.errors import ArchwrightError, CommandError
from archwright.core.files import remove
from archwright.core.text import listed
from archwright.store import cache, inventory
from archwright.store.index import Platform
from archwright.store.uv import forget, uv_pip

_WRITTEN_BY_UV = re.compile(r"[^/]+\.dist-info/(RECORD|INSTALLER|REQUESTED|direct_url\.json)")
_DATA = re.compile(r"[^/]+\.data/(\w+)/(.+)")
_HASHES = re.compile(rb"(?m)^(?![^/\n]*\.data/).*,sha256=([\w-]{43})")
_UNREADABLE_COPY = re.compile(r"Failed to (install|read|parse|deserialize)|is invalid")


def install_wheels(files: Sequence[Path], site: Path, platform: Platform) -> None:
    """Unpack `files` into the folder `site`; their scripts go to `site/bin`."""
    options = ("--no-deps", "--no-index", "--offline", "--link-mode", "hardlink")
    # uv knows a file by its path, and would unpack it again for each link that leads to it.
    real = [file.parent.resolve() / file.name for file in files]
    renewed: set[Path] = set()
    while True:
        try:
            uv_pip("install", platform, *options, "--target", site, *real)
        except CommandError as error:
            if not (damaged := {file for file in real if _blamed(file, error.output)} - renewed):
                raise
        else:
            found = _damaged_files(real, site)
            if not (damaged := set(found)):
                return
            if again := damaged & renewed:
                raise ArchwrightError(
                    f"{found[min(again)][0]} differs from {min(again).name} right after unpacking",
                    fix=f"Check the disk that holds {cache.cache_root()}.",
                )
        names = sorted(map(_package, damaged))
        progress.note(f"the cache's copy of {listed(names)} is damaged; unpacking it again")
        forget(names)
        for file in damaged:
            with Wheel(file) as wheel:
                remove(site / wheel.dist_info)
        renewed |= damaged


def _package(file: Path) -> str:
    return canonicalize_name(file.name.partition("-")[0])


def _blamed(file: Path, output: str) -> bool:
    """Whether uv says that it could not read its own copy of this wheel."""
    named = file.name in output or re.search(rf"`{re.escape(_package(file))}[ =`]", output)
    return bool(named and _UNREADABLE_COPY.search(output)) and "No space left" not in output


def _damaged_files(files: Sequence[Path], site: Path) -> dict[Path, list[str]]:
    """For each wheel that uv installed in `site`, the files that are missing or not as in it."""
    wrong: dict[Path, list[str]] = defaultdict(list)
    right = set()
    for file in files:
        with Wheel(file) as wheel:
            for name, place in _places(wheel):
                if _matches(wheel, name, f"{site}/{place}"):
                    right.add(place)
                else:
                    wrong[file].append(place)
            if not _is_listed(wheel, site):
                wrong[file].append(f"{wheel.dist_info}/RECORD")
    # Two wheels may have different files at one path, and either will do.
    left = {file: [name for name in names if name not in right] for file, names in wrong.items()}
    return {file: names for file, names in left.items() if names}


def _places(wheel: Wheel) -> Iterator[tuple[str, str]]:
    """Each member that is installed as it is, and where `uv pip install --target` puts it."""
    folders = {"scripts": "bin/", "headers": f"include/{canonicalize_name(wheel.name)}/"}
    for name in wheel.members:
        if data := _DATA.fullmatch(name):
            yield name, folders.get(data[1], "") + data[2]
        elif not _WRITTEN_BY_UV.fullmatch(name):
            yield name, name


def _matches(wheel: Wheel, name: str, path: str) -> bool:
    member = wheel.members[name]
    try:
        status = os.lstat(path)
        if wheel.is_executable(name) and not status.st_mode & 0o100:
            return False
        if status.st_size == member.file_size and inventory.checksum(path) == member.CRC:
            return True
        if ".data/scripts/" not in name:
            return False
        first, _, rest = wheel.read(name, member.file_size).partition(b"\n")
        return first.startswith(b"#!python") and Path(path).read_bytes().endswith(rest)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        return False


def _is_listed(wheel: Wheel, site: Path) -> bool:
    """Whether the installed RECORD, which uv rewrites, still has every hash of the wheel's."""
    name = f"{wheel.dist_info}/RECORD"
    installed = (site / name).read_bytes() if (site / name).is_file() else b""
    return set(_HASHES.findall(wheel.read(name))) <= set(_HASHES.findall(installed))
