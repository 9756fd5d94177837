"""Keeps an environment's records true when its engine is changed in place."""

import base64
import csv
import io
import os
from collections.abc import Container, Iterable
from pathlib import Path

from archwright.core.files import digest_of, sha256_file, write_atomically
from archwright.environment.layout import Runtime


def recorded_files(dist_info: Path) -> dict[str, list[str]]:
    """The hash and size of each file in the package's RECORD, by its path from site-packages."""
    rows = csv.reader((dist_info / "RECORD").read_text(encoding="utf-8").splitlines())
    return {row[0]: row[1:] for row in rows if row}


def rewrite_record(dist_info: Path, changed: Iterable[Path], without: Container[str] = ()) -> None:
    """Bring RECORD up to date for these files and links, so that pip can still uninstall them."""
    rows = {name: row for name, row in recorded_files(dist_info).items() if name not in without}
    for path in changed:
        name = os.path.relpath(path, dist_info.parent)
        rows.pop(name, None)
        if path.is_symlink() or path == dist_info / "RECORD":
            rows[name] = ["", ""]
        elif path.is_file():
            digest = base64.urlsafe_b64encode(bytes.fromhex(sha256_file(path))).decode()
            rows[name] = [f"sha256={digest.rstrip('=')}", str(path.stat().st_size)]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([name, *rows[name]] for name in sorted(rows))
    write_atomically(dist_info / "RECORD", text.getvalue())


def mark_changed(runtime: Runtime, wheel: str, change: object) -> None:
    """Give the environment another hash, so that its results are not credited to the old wheel."""
    old = runtime.record()
    new = old.model_copy(update={"wheel": wheel, "sha256": digest_of([old.sha256, change])})
    write_atomically(runtime.record_path, new.model_dump_json(indent=2) + "\n")
