"""Checks the files of an index before it is changed: ours must be sound, and others' must stay."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from archwright.core import progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.files import sha256_file
from archwright.publish.index.admission import METADATA
from archwright.publish.index.catalog import IndexedWheel
from archwright.publish.index.pages import simple_pages


def require_published_files(folder: Path, entries: Iterable[IndexedWheel]) -> None:
    """The pages must not offer a file that is missing or damaged. A yanked one gets a note."""
    faults = []
    for entry in entries:
        for fault in _faults(folder, entry):
            if entry.yanked is None:
                faults.append(f"\n  {fault}")
            else:
                progress.note(f"{fault}; it is yanked")
    if faults:
        raise ArchwrightError(
            f"the index in {folder} is damaged, and was not changed:{''.join(faults)}",
            fix="Name the original wheel to restore its files, or --yank it if it is lost.",
        )


def _faults(folder: Path, entry: IndexedWheel) -> Iterator[str]:
    hashes = {entry.place: entry.sha256, entry.place + METADATA: entry.metadata_sha256}
    for name, expected in () if entry.base_url else hashes.items():
        if not (folder / name).is_file():
            yield f"{name} is missing"
        elif sha256_file(folder / name) != expected:
            yield f"{name} does not match its hash"


def require_room(
    folder: Path, published: Sequence[IndexedWheel], added: Sequence[IndexedWheel]
) -> None:
    """A new wheel and its pages must not replace files that the index did not write."""
    pages = dict(simple_pages(added)).keys() - dict(simple_pages(published))
    taken = [name for name in sorted(pages) if (folder / name).exists()]
    for entry in added:
        wheel = folder / entry.place
        if not entry.base_url and wheel.is_file() and sha256_file(wheel) != entry.sha256:
            taken.append(entry.place)
    if taken:
        raise InputError(
            f"{folder / taken[0]} exists and is not part of this index, so it was left alone",
            fix="Choose another --out, or move it away.",
        )
