"""The cache folder, and entries in it that are made once, whole or not at all."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from archwright.core import progress
from archwright.core.files import remove

LOCKS = "locks"
_COMPLETE = ".archwright-complete"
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
    try:
        lock.acquire(timeout=2)
    except Timeout:
        progress.note(f"waiting for another archwright that is using {entry}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def ensure(area_name: str, key: str, make: Callable[[Path], object]) -> Path:
    """The folder for `key`; `make` fills it in place unless an earlier call completed it."""
    folder = area(area_name) / key
    if not (folder / _COMPLETE).exists():
        with exclusive(folder):
            if not (folder / _COMPLETE).exists():
                remove(folder)
                folder.mkdir()
                make(folder)
                (folder / _COMPLETE).touch()
    mark_used(folder)
    return folder


def mark_used(entry: Path) -> None:
    """Pruning goes by an entry's modification time."""
    if os.access(entry, os.W_OK):
        os.utime(entry)
