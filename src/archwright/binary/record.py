"""Reads and writes the RECORD file of a wheel or an installed package."""

import base64
import csv
import hashlib
import io
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from installer.records import Hash, InvalidRecordEntry, RecordEntry, parse_record_file

__all__ = [
    "RecordEntry",
    "entry_for",
    "entry_with",
    "matches",
    "parse_record",
    "read_record",
    "record_bytes",
]


def parse_record(content: bytes) -> dict[str, RecordEntry]:
    """The entries by path. Damaged lines are passed over, since we examine broken installations."""
    entries = {}
    for line in content.decode(errors="surrogateescape").split("\n"):
        with suppress(InvalidRecordEntry, csv.Error):
            for row in parse_record_file([line]):
                entries[row[0]] = RecordEntry.from_elements(*row)
    return entries


def read_record(dist_info: Path) -> dict[str, RecordEntry]:
    """The entries of an installed package; none if it has lost its RECORD."""
    path = dist_info / "RECORD"
    return parse_record(path.read_bytes()) if path.is_file() else {}


def entry_for(name: str, content: bytes) -> RecordEntry:
    return entry_with(name, hashlib.sha256(content).digest(), len(content))


def entry_with(name: str, sha256: bytes, size: int) -> RecordEntry:
    """The entry of a file that was hashed while it was written."""
    encoded = base64.urlsafe_b64encode(sha256).decode().rstrip("=")
    return RecordEntry(name, Hash("sha256", encoded), size)


def matches(entry: RecordEntry, file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return entry.validate_stream(stream)


def record_bytes(entries: Iterable[RecordEntry]) -> bytes:
    """The entries in the order given; `installer`'s own writer would sort a wheel's."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(entry.to_row() for entry in entries)
    return text.getvalue().encode(errors="surrogateescape")
