"""Deletes from the cache, least recently used first, but nothing that is in use."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from archwright.core.files import remove
from archwright.store import cache, usage
from archwright.store.usage import CacheEntry

RECORDS = frozenset({"costs", "evidence", "sources"})
"""These may not be had again by downloading or compiling, so they are pruned only when named."""

_HOUR = 3600
_LEFTOVER_AGE = _HOUR
"""Some writes take no lock, so a younger `.partial` may still be growing."""
_RUN_LENGTH = 24 * _HOUR
"""A running command goes on reading entries that it marked as used, without holding their locks."""


@dataclass(frozen=True)
class Policy:
    areas: tuple[str, ...] = ()
    """The areas to prune; empty means all except the records."""
    unused_for: float | None = None
    """Entries that have been unused for more seconds than this are deleted."""
    max_size: int | None = None
    """The least recently used entries are deleted until the areas fit in this many bytes."""


@dataclass
class Pruned:
    removed: list[CacheEntry] = field(default_factory=list)
    in_use: list[CacheEntry] = field(default_factory=list)


def prune(policy: Policy, *, dry_run: bool = False) -> Pruned:
    now, result = time.time(), Pruned()
    entries = usage.entries_of(policy.areas or sorted({*cache.areas()} - RECORDS))
    files = usage.files_of(entries)
    size = sum(inode.size for inode in files)
    others_at_work = _any_lock_held()

    def delete(entry: CacheEntry, owner: Path) -> bool:
        nonlocal size
        with _held(owner) as free:
            if free and not dry_run:
                _delete(entry.path)
        if free:
            result.removed.append(entry)
            files.subtract(entry.files)
            size -= sum(inode.size for inode in entry.files if files[inode] == 0)
        return free

    for entry in sorted(entries, key=lambda entry: entry.used):
        age = now - entry.used
        stale = policy.unused_for is not None and age >= policy.unused_for
        crowded = policy.max_size is not None and size > policy.max_size
        if (stale or crowded) and not usage.is_leftover(entry.path):
            if not (others_at_work and age < _RUN_LENGTH) and delete(entry, entry.path):
                continue
            result.in_use.append(entry)
        for path in entry.leftovers:
            with suppress(FileNotFoundError):
                leftover = usage.read_entry(entry.area, path)
                if now - leftover.used >= _LEFTOVER_AGE:
                    delete(leftover, _owner(entry))
    return result


def _owner(entry: CacheEntry) -> Path:
    """The entry itself, or NAME for the leftover `.NAME.random.partial`."""
    if usage.is_leftover(entry.path):
        return entry.path.parent / entry.path.name[1:].rsplit(".", 2)[0]
    return entry.path


@contextmanager
def _held(entry: Path) -> Iterator[bool]:
    """Yields whether the entry's locks were free; if so they are ours during the block."""
    locks = [cache.lock_for(entry)]
    if entry.parent == cache.cache_root() and (entry / ".lock").is_file():
        locks.append(FileLock(entry / ".lock"))  # uv holds this while it runs.
    with ExitStack() as stack:
        try:
            for lock in locks:
                stack.enter_context(lock.acquire(timeout=0))
        except Timeout:
            free = False
        else:
            free = True
        yield free


def _any_lock_held() -> bool:
    for path in cache.area(cache.LOCKS).glob("*.lock"):
        try:
            with FileLock(path, timeout=0):
                continue
        except Timeout:
            return True
    return False


def _delete(path: Path) -> None:
    """Renamed first, so that an interrupted prune leaves no entry that looks complete."""
    doomed = path.with_name(f".{path.name[:150]}.{uuid.uuid4().hex[:8]}.partial")
    if path.parent == cache.cache_root():
        # A whole area is emptied in place, as it may be a mount point or a link to another disk.
        doomed = path / doomed.name
        children = list(path.iterdir())
        doomed.mkdir()
        for child in children:
            child.rename(doomed / child.name)
    else:
        with suppress(FileNotFoundError):
            path.rename(doomed)
    try:
        remove(doomed)
    except PermissionError:
        _make_writable(doomed)
        remove(doomed)


def _make_writable(folder: Path) -> None:
    """Unpacked root file systems have read-only folders."""
    folder.chmod(0o700)
    with os.scandir(folder) as children:
        inner = [Path(child) for child in children if child.is_dir(follow_symlinks=False)]
    for path in inner:
        _make_writable(path)
