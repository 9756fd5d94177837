"""Keeps an environment's records true when its engine is changed in place."""

import os
from collections.abc import Container, Iterable
from pathlib import Path

from archwright.binary.record import RecordEntry, entry_with, read_record, record_bytes
from archwright.core.files import digest_of, sha256_file, write_atomically
from archwright.environment.layout import Record, Runtime


def rewrite_record(dist_info: Path, changed: Iterable[Path], without: Container[str] = ()) -> None:
    """Bring RECORD up to date for these files and links, so that pip can still uninstall them."""
    rows = {name: row for name, row in read_record(dist_info).items() if name not in without}
    for path in changed:
        name = os.path.relpath(path, dist_info.parent)
        rows.pop(name, None)
        if path.is_symlink() or path == dist_info / "RECORD":
            rows[name] = RecordEntry(name, None, None)
        elif path.is_file():
            rows[name] = entry_with(name, bytes.fromhex(sha256_file(path)), path.stat().st_size)
    write_atomically(dist_info / "RECORD", record_bytes(rows[name] for name in sorted(rows)))


def changed_record(runtime: Runtime, wheel: str, change: object) -> Record:
    """The record with another hash, so that results are not credited to the old wheel."""
    old = runtime.record()
    return old.model_copy(update={"wheel": wheel, "sha256": digest_of([old.sha256, change])})
