"""The cache folder, and entries in it that are made once and checked at each use."""

import itertools
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from archwright.core import process, progress
from archwright.core.files import remove
from archwright.core.text import listed
from archwright.store import inventory

LOCKS = "locks"
_COMPLETE = ".archwright-complete"
"""The inventory of an entry, written when the entry is complete."""
_MADE_AREAS = ".archwright-areas"
_moved: dict[str, Path] = {}


def cache_root() -> Path:
    """`ARCHWRIGHT_CACHE`, or the user's usual cache folder."""
    chosen = os.environ.get("ARCHWRIGHT_CACHE", "").strip()
    return (
        Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("archwright")
    ).resolve()


def area(name: str) -> Path:
    """One part of the cache, such as `downloads`; each of its children can be deleted alone."""
    folder = _moved.get(name) or cache_root() / name
    if not folder.is_dir():
        (cache_root() / _MADE_AREAS / name).mkdir(parents=True, exist_ok=True)
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def areas() -> list[str]:
    """The areas that archwright made. The cache may share its folder with the user's own files."""
    made = (path.name for path in (cache_root() / _MADE_AREAS).glob("*"))
    return sorted(name for name in made if name != LOCKS and (cache_root() / name).is_dir())


@contextmanager
def emptied(*names: str) -> Iterator[None]:
    """During the block, these areas start empty, and what is put in them is not kept."""
    with (
        tempfile.TemporaryDirectory(dir=area("work"), prefix="cold-") as folder,
        exclusive(Path(folder)),
    ):
        _moved.update({name: Path(folder, name) for name in names})
        try:
            yield
        finally:
            _moved.clear()


def lock_for(entry: Path) -> FileLock:
    return FileLock(area(LOCKS) / f"{entry.parent.name}-{entry.name}.lock")


@contextmanager
def exclusive(entry: Path) -> Iterator[None]:
    """Keep other processes and threads away from an entry of an area during the block."""
    lock = lock_for(entry)
    for tries in itertools.count(1):
        with suppress(Timeout):
            lock.acquire(timeout=0.25)
            break
        process.check_stopped()
        if tries == 8:
            progress.note(f"waiting for another archwright that is using {entry}")
    try:
        yield
    finally:
        lock.release()


def ensure(area_name: str, key: str, make: Callable[[Path], object]) -> Path:
    """The folder for `key`; `make` fills it in place unless an earlier call completed it.

    It is made again if a file that `make` left is missing or has changed. Files may be added.
    """
    folder = area(area_name) / key
    marker = folder / _COMPLETE
    if inventory.recheck(marker):
        with exclusive(folder):
            if damaged := inventory.recheck(marker):
                if marker.exists():
                    progress.note(f"{folder} is damaged ({listed(damaged, 3)}); making it again")
                    marker.unlink()
                remove(folder)
                folder.mkdir()
                make(folder)
                inventory.write(marker)
    mark_used(folder)
    return folder


def unchecked(area_name: str, key: str) -> Path:
    """A lasting folder for a program that keeps its own cache there. We do not check its files."""
    folder = area(area_name) / key
    folder.mkdir(exist_ok=True)
    mark_used(folder)
    return folder


def mark_used(entry: Path) -> None:
    """Pruning goes by an entry's modification time."""
    if os.access(entry, os.W_OK):
        os.utime(entry)
