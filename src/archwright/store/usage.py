"""What the cache holds. A file with several names takes its room once."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISDIR
from typing import NamedTuple

from archwright.store import cache

WHOLE_AREAS = frozenset({"conda", "repodata", "unpacked"})
"""uv and rattler lay these out, and their parts cannot be deleted one by one."""


class Inode(NamedTuple):
    device: int
    number: int
    size: int
    """The bytes that it takes on the disk."""
    links: int
    """Its number of hard links, in the cache or anywhere else."""


@dataclass(frozen=True)
class CacheEntry:
    area: str
    path: Path
    used: float
    """The time at which it was last made or used, in seconds since the epoch."""
    files: Counter[Inode]
    """How many names it has for each."""
    leftovers: tuple[Path, ...]
    """The `.partial` files and folders of writes that have not finished; perhaps `path` itself."""


@dataclass(frozen=True)
class AreaUsage:
    name: str
    entries: int
    size: int
    freeable: int
    """What deleting this area alone would free: the rest is hard-linked from elsewhere."""
    last_used: float


def is_leftover(path: Path) -> bool:
    return path.name.startswith(".") and path.name.endswith(".partial")


def entries_of(areas: Iterable[str]) -> list[CacheEntry]:
    found = []
    for name in areas:
        folder = cache.area(name)
        children = sorted(folder.iterdir())
        for path in [folder] if name in WHOLE_AREAS and children else children:
            with suppress(FileNotFoundError):  # Another archwright may be at work.
                found.append(read_entry(name, path))
    return found


def read_entry(area: str, path: Path) -> CacheEntry:
    files: Counter[Inode] = Counter()
    leftovers = []
    used = path.lstat().st_mtime
    for name, depth, status in _walk(str(path), 0):
        links = 1 if S_ISDIR(status.st_mode) else status.st_nlink
        files[Inode(status.st_dev, status.st_ino, status.st_blocks * 512, links)] += 1
        if depth <= 1 and is_leftover(Path(name)):
            leftovers.append(Path(name))
        # Nothing marks these as used. Linking a file out of them sets its change time.
        if area in WHOLE_AREAS:
            used = max(used, status.st_ctime)
    return CacheEntry(area, path, used, files, tuple(leftovers))


def _walk(path: str, depth: int) -> Iterator[tuple[str, int, os.stat_result]]:
    with suppress(FileNotFoundError, PermissionError):
        status = os.lstat(path)
        yield path, depth, status
        if S_ISDIR(status.st_mode):
            with os.scandir(path) as children:
                paths = [child.path for child in children]
            for child in paths:
                yield from _walk(child, depth + 1)


def files_of(entries: Iterable[CacheEntry]) -> Counter[Inode]:
    files: Counter[Inode] = Counter()
    for entry in entries:
        files.update(entry.files)
    return files


def size_of(entries: Iterable[CacheEntry]) -> int:
    return sum(inode.size for inode in files_of(entries))


def freeable(entries: Iterable[CacheEntry]) -> int:
    """The size of the files that have no name outside these entries."""
    return sum(inode.size for inode, names in files_of(entries).items() if names >= inode.links)


def by_area(entries: list[CacheEntry]) -> list[AreaUsage]:
    rows = []
    for name in dict.fromkeys(entry.area for entry in entries):
        own = [entry for entry in entries if entry.area == name]
        last_used = max(entry.used for entry in own)
        rows.append(AreaUsage(name, len(own), size_of(own), freeable(own), last_used))
    return rows
