"""Changes an index so that installers can use it at every moment.

Everything is checked before anything is written. Then come the files, the catalog and the pages,
each replaced in one step, so that no page names a file that is not there.
"""

import fcntl
import os
import shutil
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from packaging.version import Version

from archwright.core import progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.files import remove, sha256_file, staged, write_atomically
from archwright.publish.index import admission
from archwright.publish.index.catalog import FILE_NAME, FILES, Catalog, IndexedWheel, read_catalog
from archwright.publish.index.integrity import require_published_files, require_room
from archwright.publish.index.landing import landing_page
from archwright.publish.index.pages import simple_pages
from archwright.store import evidence
from archwright.wheels.release import Release, read_release


@dataclass(frozen=True)
class Update:
    wheels: tuple[IndexedWheel, ...]
    """Every wheel in the index."""
    added: tuple[str, ...]
    uploads: tuple[Path, ...]
    """The files that must be served at the base URL."""


def update_index(
    folder: Path,
    wheels: Sequence[Path] = (),
    *,
    base_url: str | None = None,
    yank: Sequence[str] = (),
    reason: str = "",
    unyank: Sequence[str] = (),
) -> Update:
    """Add `wheels`, and yank or restore others by file name or version."""
    base_url = _checked_url(base_url) if base_url is not None else None
    reason = " ".join(reason.split())
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in reason):
        raise InputError(
            f"the reason must be UTF-8 text without control characters, not {reason!r}"
        )
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    if not wheels and not (folder / FILE_NAME).exists():
        raise InputError(f"there is no index in {folder}", fix="Name a wheel to start one.")
    releases = [read_release(path) for path in dict.fromkeys(wheels)]
    with _alone(folder):
        published = read_catalog(folder)
        entries = dict(published)
        for release in releases:
            entries[release.path.name] = _admit(release, entries.get(release.path.name), base_url)
        for names, state in ((yank, reason), (unyank, None)):
            for entry in [entry for name in names for entry in _named(name, entries)]:
                entries[entry.file] = entry.model_copy(update={"yanked": state})
        listed = sorted(map(_with_proofs, entries.values()), key=_order)
        added = [entry for entry in listed if entry.file not in published]
        require_room(folder, list(published.values()), added)
        given = {release.path.name for release in releases}
        require_published_files(folder, (entry for entry in listed if entry.file not in given))
        uploads = [
            path for item in releases for path in _place(item, entries[item.path.name], folder)
        ]
        pages = [*simple_pages(listed), ("index.html", landing_page(listed))]
        catalog = Catalog(wheels=tuple(listed)).model_dump_json(indent=1) + "\n"
        for name, text in [(FILE_NAME, catalog), *pages]:
            _write(folder / name, text.encode())
    return Update(tuple(listed), tuple(sorted(entries.keys() - published)), tuple(uploads))


def _checked_url(text: str) -> str:
    text = text.strip()
    try:
        parts = urlsplit(text)
    except ValueError:
        parts = urlsplit("")
    if "@" in parts.netloc:
        raise InputError("the base URL holds credentials, which the index would publish")
    plain = text.isprintable() and not set(text) & set(' "<>?#')
    if parts.scheme not in ("http", "https") or not parts.netloc or not plain:
        raise InputError(
            "the base URL must be the http or https address of a folder, with no query or fragment"
        )
    return text.rstrip("/") + "/"


@contextmanager
def _alone(folder: Path) -> Iterator[None]:
    """Lock the folder itself, so that no lock file is published; sweep up after a killed run."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress.note(f"waiting for another archwright that is changing {folder}")
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        for pattern in (".index.*.partial", "sm*/simple/**/.*.partial", f"sm*/{FILES}/.*.partial"):
            for partial in list(folder.glob(pattern)):
                remove(partial)
        yield
    finally:
        os.close(descriptor)


def _admit(release: Release, old: IndexedWheel | None, base_url: str | None) -> IndexedWheel:
    if old and old.sha256 != release.sha256:
        raise ArchwrightError(
            f"{old.file} is already published with SHA-256 {old.sha256}, "
            f"and {release.path} has {release.sha256}",
            fix="Raise `revision` in the recipe and build again. Yank the old wheel if it is bad.",
        )
    entry = admission.entry_for(release, base_url or (old.base_url if old else None))
    return entry.model_copy(update={"yanked": old.yanked, "proofs": old.proofs}) if old else entry


def _named(text: str, entries: dict[str, IndexedWheel]) -> list[IndexedWheel]:
    name = Path(text.strip()).name.lower()
    found = [entry for entry in entries.values() if name in (entry.file.lower(), entry.version)]
    if not found:
        versions = ", ".join(sorted({entry.version for entry in entries.values()}, key=Version))
        raise InputError(f"the index has no file or version {text!r}; it has {versions}")
    return found


def _with_proofs(entry: IndexedWheel) -> IndexedWheel:
    """Add what this machine has proven since, and keep what other machines proved."""
    proofs = {item.key: item for item in entry.proofs + evidence.proofs_of(entry.sha256)}
    return entry.model_copy(update={"proofs": tuple(proofs[key] for key in sorted(proofs))})


def _order(entry: IndexedWheel) -> tuple[object, ...]:
    return (entry.label, entry.package, Version(entry.version), entry.file)


def _place(release: Release, entry: IndexedWheel, folder: Path) -> list[Path]:
    """Write a wheel's files, and return those that belong at its base URL."""
    wheel = folder / entry.place
    for suffix, content in admission.companions(release).items():
        _write(wheel.with_name(wheel.name + suffix), content)
    if entry.base_url:
        return [release.path, wheel.with_name(wheel.name + admission.METADATA)]
    if not wheel.exists() or sha256_file(wheel) != entry.sha256:
        # A copy, not a link: writing over the original must not change what is published.
        with staged(wheel) as partial:
            shutil.copyfile(release.path, partial)
            if sha256_file(partial) != entry.sha256:
                raise ArchwrightError(f"{release.path} changed while it was being published")
    return []


def _write(path: Path, content: bytes) -> None:
    if not path.is_file() or path.read_bytes() != content:
        write_atomically(path, content)
