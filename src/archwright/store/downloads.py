"""Downloads pinned files once, and hands out only bytes that match their pin."""

import os
import shutil
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

from archwright.core import progress
from archwright.core.errors import ArchwrightError
from archwright.core.files import require_replaceable, sha256_file, staged
from archwright.core.text import counted, format_size
from archwright.store import cache, index, mirrors, network
from archwright.store.pins import Pin

OFFLINE = "ARCHWRIGHT_OFFLINE"
"""Set to 1, nothing is downloaded."""
FOLDER = "ARCHWRIGHT_DOWNLOADS"
"""A folder that `archwright fetch` filled, looked in before the cache and the network."""


def is_offline() -> bool:
    return os.environ.get(OFFLINE, "").strip().lower() not in ("", "0", "false", "no")


def stored(pin: Pin) -> Path | None:
    """The path of the file on this machine, if it is here; its bytes are not checked."""
    places = [cache.area("downloads") / pin.sha256 / pin.file]
    if folder := os.environ.get(FOLDER):
        places.insert(0, Path(folder).resolve() / (pin.subdir or "python") / pin.file)
    return next(filter(Path.is_file, places), None)


def fetch(pin: Pin, address: str | None = None, part_of: progress.Transfer | None = None) -> Path:
    """The pinned file, downloaded if need be, and checked against its hash either way.

    `address` is where to get it, if not from the user's mirrors.
    """
    entry = cache.area("downloads") / pin.sha256
    with cache.exclusive(entry):
        if path := stored(pin):
            found = sha256_file(path)
            if found == pin.sha256:
                if path.parent == entry:
                    cache.mark_used(entry)
                return path
            if path.parent != entry or is_offline():
                raise _wrong_hash(pin, found, str(path), f"Delete {path} and fetch it again.")
            progress.note(f"{pin.file} is damaged in the cache; downloading it again")
        if is_offline():
            raise ArchwrightError(
                f"{pin.file} is not on this machine, and downloads are off",
                fix="Run `archwright fetch --out DIR` with a network, then pass `--downloads DIR`.",
            )
        _download(pin, address or _address(pin), entry / pin.file, part_of)
        return entry / pin.file


def fetch_all(pins: Iterable[Pin]) -> list[Path]:
    """`fetch` for each pin, in order."""
    pins = list(pins)
    missing = {pin for pin in pins if not stored(pin)}
    files, size = counted(len(missing), "file"), sum(pin.size or 0 for pin in missing)
    if missing:
        progress.note(f"downloading {files}, {format_size(size)}")
    pool = ThreadPoolExecutor(6)
    try:
        with progress.downloading(files, size) if size else nullcontext() as transfer:
            return list(pool.map(lambda pin: fetch(pin, part_of=transfer), pins))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def export(pins: Sequence[Pin], folder: Path) -> list[Path]:
    """Put the pinned files in `folder`, laid out as `ARCHWRIGHT_DOWNLOADS` expects."""
    places = [folder / (pin.subdir or "python") / pin.file for pin in pins]
    for pin, file, place in zip(pins, fetch_all(pins), places, strict=True):
        if not (place.exists() and sha256_file(place) == pin.sha256):
            require_replaceable(place, "the pinned file", lambda _: False)
            with staged(place) as partial:
                # A new hard link changes a file's times, and uv would then unpack it again.
                shutil.copyfile(file, partial)
    return places


def _address(pin: Pin) -> str:
    if pin.subdir:
        return f"{mirrors.conda_channel()}/{pin.subdir}/{pin.file}"
    for file in index.project_files(pin.name, pin.index):
        if file.filename == pin.file:
            return mirrors.with_credentials(file.url, mirrors.python_index(pin.index))
    raise ArchwrightError(
        f"the index does not offer {pin.file}",
        fix="Use a complete mirror, or run `archwright lock` to pin what this one has.",
    )


def _wrong_hash(pin: Pin, found: str, origin: str, fix: str) -> ArchwrightError:
    return ArchwrightError(
        f"wrong hash: {origin} has SHA-256 {found}, but {pin.file} is pinned to {pin.sha256}",
        fix=fix,
    )


def _download(pin: Pin, address: str, destination: Path, part_of: progress.Transfer | None) -> None:
    with staged(destination) as partial:
        with partial.open("wb") as file:
            network.download(
                address,
                file,
                pin.file,
                limit=pin.size,
                headers=network.UNENCODED,
                seconds=network.FILE_SECONDS,
                part_of=part_of,
            )
        if (found := sha256_file(partial)) != pin.sha256:
            shown = mirrors.without_credentials(address)
            raise _wrong_hash(pin, found, shown, "Check the mirror or proxy that served it.")
