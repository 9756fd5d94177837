"""Hashing files, reading what people saved, and writing without losing anything."""

import codecs
import errno
import fcntl
import hashlib
import json
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from archwright.core.errors import InputError

MAX_TEXT_BYTES = 16 << 20

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PARTIAL = re.compile(r"\.(.+)\.[0-9a-f]{8}\.partial")
_MARKED = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)


def sha256_file(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def digest_of(value: object) -> str:
    """The SHA-256 of a JSON value, whatever the order of its keys."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def tree_digest(folder: Path, skip: Path | None = None) -> str:
    """A digest of the names and contents of the files under `folder`, except under `skip`."""
    files = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    kept = (path for path in files if not (skip and path.is_relative_to(skip)) and path.is_file())
    return digest_of({str(path.relative_to(folder)): sha256_file(path) for path in kept})


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """A user's text file, with any byte-order mark removed and LF line ends."""
    try:
        with path.open("rb") as stream:
            data = stream.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > limit:
        raise InputError(f"{path} is larger than the limit of {limit:,} bytes")
    return decode_text(data, path)


def decode_text(data: bytes, path: str | Path) -> str:
    encoding = next((name for marks, name in _MARKED if data.startswith(marks)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: not UTF-8 text", fix="Save the file as UTF-8."
        ) from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def require_plain_path(path: Path, what: str, because: str, setting: str) -> None:
    """Refuse a path that others' build scripts would split or expand, as they do not quote it."""
    if odd := re.search(r"[^\w/.+@-]", str(path)):
        raise InputError(
            f"{what} cannot be at {path}: {because} unquoted, and this one holds {odd[0]!r}",
            fix=f"Set {setting} to a path of letters, digits and . _ + @ -",
        )


def remove(path: Path) -> None:
    """Delete a file, link or folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def require_replaceable(path: Path, kind: str, is_ours: Callable[[Path], bool]) -> None:
    """Refuse to write over anything but an empty file, or an earlier `kind` of our own."""
    if path.exists() and not (path.is_file() and (not path.stat().st_size or is_ours(path))):
        raise InputError(
            f"{path} exists and is not {kind}, so it was left alone",
            fix="Choose another name, or move it away.",
        )


@contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """Yield an unused path near `destination`, and move it there if the block succeeds.

    The block makes a file or a folder at the path. A file replaces an older one; a folder
    needs `destination` to be absent or empty.
    """
    if destination.exists() and not (destination.is_file() or destination.is_dir()):
        raise InputError(f"cannot write to {destination}: it is not a regular file")
    destination.parent.mkdir(parents=True, exist_ok=True)
    sweep_partials(destination)
    holder = destination.with_name(f".{destination.name[:150]}.{uuid.uuid4().hex[:8]}.partial")
    partial = holder / "partial"
    try:
        with ExitStack() as stack:
            # Another writer of `destination` may sweep the folder away before we have locked it.
            while not holder.exists():
                holder.mkdir()
                with suppress(OSError):
                    stack.enter_context(_locked(holder, fcntl.LOCK_EX))
            stack.callback(remove, holder)
            yield partial
            if partial.is_file():
                with partial.open("rb") as stream:
                    os.fsync(stream.fileno())
            partial.replace(destination)
    except OSError as error:
        named = {str(name) for name in (error.filename, error.filename2) if name}
        if named & {str(holder), str(partial)} or (not named and error.errno in _NO_ROOM):
            raise OSError(error.errno, error.strerror, str(destination)) from error
        raise


def sweep_partials(destination: Path) -> None:
    """Delete what killed writes left beside `destination`. A running write holds a lock.

    Not every writer does, so what was meant for another name is kept for an hour.
    """
    for path in destination.parent.glob(".*.partial"):
        if match := _PARTIAL.fullmatch(path.name):
            with suppress(OSError), _locked(path, fcntl.LOCK_EX | fcntl.LOCK_NB):
                if match[1] == destination.name[:150] or path.stat().st_mtime < time.time() - 3600:
                    remove(path)


@contextmanager
def _locked(path: Path, operation: int) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        fcntl.flock(descriptor, operation)
        yield
    finally:
        os.close(descriptor)


def write_atomically(path: Path, content: str | bytes) -> None:
    with staged(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def replace_files(contents: Mapping[Path, bytes | None]) -> None:
    """Write these files and delete those with None: all of them or, after an error, none.

    Each is a new file with the old one's mode, so that hard links to the old one keep its content.
    """
    token = uuid.uuid4().hex[:8]
    news = {path: path.with_name(f".{at}.{token}.partial") for at, path in enumerate(contents)}
    olds: list[Path] = []
    with ExitStack() as undo:
        for path, new in news.items():
            if (content := contents[path]) is not None:
                for folder in reversed([each for each in path.parents if not each.exists()]):
                    folder.mkdir()
                    undo.callback(folder.rmdir)
                undo.callback(new.unlink, missing_ok=True)
                _write_like(path, new, content)
        for path, new in news.items():
            if path.is_file() or path.is_symlink():
                old = path.rename(new.with_name(f".old{new.name}"))
                undo.callback(old.replace, path)
                olds.append(old)
            if contents[path] is not None:
                new.rename(path)
                undo.callback(path.unlink)
        undo.pop_all()
    for old in olds:
        old.unlink()


def _write_like(path: Path, new: Path, content: bytes) -> None:
    try:
        new.write_bytes(content)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    new.chmod(path.stat().st_mode if path.exists() else 0o644)


def link_or_copy(source: Path, destination: Path) -> None:
    """Hard-link a file, or copy it where the file system cannot."""
    try:
        os.link(source, destination)
    except FileExistsError:
        raise
    except OSError:
        shutil.copy2(source, destination)
