"""Lists a folder's files with their sizes and checksums, to notice later what has changed.

The checksum is CRC-32, which a wheel also gives for each member and which is as fast as reading.
It finds accidents. Downloads, where somebody might tamper, are checked with SHA-256.
"""

import json
import os
import stat
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import psutil
from zlib_ng import zlib_ng

from archwright.core.files import write_atomically

_CLOCK_SLACK = 1.0
"""File times come from a coarser clock than ours."""


def checksum(path: str | Path) -> int:
    value = 0
    with open(path, "rb", buffering=0) as stream:  # noqa: PTH123
        while block := stream.read(1 << 18):
            value = zlib_ng.crc32(block, value)
    return value


def fingerprint(path: str | Path) -> str | None:
    """Size, checksum and whether it can be run; for a link, its target. None if it is missing."""
    try:
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            return f"-> {os.fsencode(os.readlink(path))!r}"  # noqa: PTH115
        if stat.S_ISREG(status.st_mode):
            return _described(status.st_size, checksum(path), bool(status.st_mode & 0o100))
    except (FileNotFoundError, NotADirectoryError):
        pass
    return None


def fingerprint_of(content: bytes, *, executable: bool) -> str:
    return _described(len(content), zlib_ng.crc32(content), executable)


def _described(size: int, crc: int, executable: bool) -> str:
    return f"{size} {crc:08x}{' x' if executable else ''}"


def names_in(folder: Path) -> Iterator[str]:
    """The relative paths of the files and links in a folder."""
    waiting = [""]
    while waiting:
        inner = waiting.pop()
        with os.scandir(f"{folder}/{inner}") as children:
            for child in children:
                if child.is_dir(follow_symlinks=False):
                    waiting.append(f"{inner}{child.name}/")
                else:
                    yield inner + child.name


def _lasting(folder: Path) -> list[str]:
    """Python checks and rewrites bytecode by itself."""
    return sorted(name for name in names_in(folder) if not name.endswith(".pyc"))


def take(folder: Path) -> dict[str, str]:
    return {name: found for name in _lasting(folder) if (found := fingerprint(f"{folder}/{name}"))}


def differing(folder: Path, files: Mapping[str, str]) -> list[str]:
    return [name for name, known in files.items() if fingerprint(f"{folder}/{name}") != known]


def read(path: Path) -> dict[str, str] | None:
    """Fingerprints by name, or None if the inventory is missing or damaged."""
    try:
        return dict(json.loads(path.read_bytes())["files"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


def write(path: Path, files: dict[str, str] | None = None) -> None:
    """Write to `path` the inventory of its folder, or `files`."""
    started = time.time()
    files = take(path.parent) if files is None else files
    files.pop(path.name, None)
    write_atomically(path, json.dumps({"format": 1, "files": files}))
    _checked_at(path, started)


def recheck(path: Path) -> list[str]:
    """The files that differ from the inventory at `path`.

    The inventory's modification time is that of the last check. Only files that were touched since
    are read, or all after a restart, since a crash can lose a file's content and keep its times.
    """
    started, files = time.time(), read(path)
    if files is None:
        return [path.name]
    if (since := path.stat().st_mtime) > psutil.boot_time():
        files = {name: files[name] for name in files if _touched(f"{path.parent}/{name}", since)}
    if not (damaged := differing(path.parent, files)):
        _checked_at(path, started)
    return damaged


def _touched(path: str, since: float) -> bool:
    """Unlike the modification time, the change time cannot be set back."""
    try:
        return os.lstat(path).st_ctime >= since
    except OSError:
        return True


def _checked_at(path: Path, when: float) -> None:
    with suppress(OSError):  # The cache may be read-only.
        os.utime(path, (when - _CLOCK_SLACK,) * 2)
