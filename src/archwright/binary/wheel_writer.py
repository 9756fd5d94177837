"""Writes a wheel atomically, as a stream. The same members always give the same bytes."""

import hashlib
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from packaging.tags import parse_tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from archwright.binary.reading import Stream
from archwright.binary.record import RecordEntry, entry_with, record_bytes
from archwright.binary.wheel import Wheel
from archwright.binary.zip_writer import ZipWriter
from archwright.core.errors import InputError
from archwright.core.files import staged

_BLOCK = 1 << 20
_RECORDS = ("RECORD", "RECORD.jws", "RECORD.p7s")


@dataclass(frozen=True)
class FromWheel:
    """A member of another wheel, which must stay open until the new one is written."""

    wheel: Wheel
    name: str


Content = Path | bytes | FromWheel


def dist_info_name(name: str, version: str) -> str:
    return f"{_stem(name, version)}.dist-info"


def wheel_name(name: str, version: str, tag: str) -> str:
    """`tag` is such as `cp38-abi3-manylinux_2_28_aarch64`."""
    return f"{_stem(name, version)}-{tag}.whl"


def _stem(name: str, version: str) -> str:
    return f"{canonicalize_name(name).replace('-', '_')}-{Version(version)}"


def wheel_file(tag: str, *, pure: bool = False) -> bytes:
    """The text of `.dist-info/WHEEL`."""
    lines = ["Wheel-Version: 1.0", "Generator: archwright", f"Root-Is-Purelib: {str(pure).lower()}"]
    lines += sorted(f"Tag: {each}" for each in parse_tag(tag))
    return "".join(f"{line}\n" for line in lines).encode()


def with_version(metadata: bytes, version: str) -> bytes:
    """A PKG-INFO or METADATA file with another version, and every other byte as it was."""
    blank = re.search(rb"\n\r?\n", metadata)
    headers = metadata[: blank.start()] if blank else metadata
    field = re.search(rb"(?im)^Version:[^\r\n]*", headers)
    if not field:
        raise InputError("the package's metadata has no Version")
    line = f"Version: {Version(version)}".encode()
    return metadata[: field.start()] + line + metadata[field.end() :]


def write_wheel(path: Path, members: Mapping[str, Content]) -> Path:
    """Write `members`, which include METADATA and WHEEL, with a RECORD made for them.

    Of a file's times and modes, only whether its owner may execute it is kept.
    """
    dist_info = _dist_info(members)
    stale = {f"{dist_info}/{name}" for name in _RECORDS}
    names = sorted(members.keys() - stale, key=lambda name: (name.startswith(dist_info), name))
    with staged(path) as partial, partial.open("wb") as stream:
        archive = ZipWriter(stream)
        entries = [_add(archive, name, members[name]) for name in names]
        own = RecordEntry(f"{dist_info}/RECORD", None, None)
        _add(archive, own.path, record_bytes([*entries, own]))
        archive.finish()
    return path


def _dist_info(names: Iterable[str]) -> str:
    folders = []
    for name in names:
        parts = name.split("/")
        if {"", ".", ".."} & set(parts) or "\\" in name or not name.isprintable():
            raise InputError(f"{name!r} cannot be the name of a file in a wheel")
        if parts[0].endswith(".dist-info") and parts[1:] in (["METADATA"], ["WHEEL"]):
            folders.append(parts[0])
    if len(folders) != 2 or folders[0] != folders[1]:
        raise InputError("a wheel needs one .dist-info folder, with METADATA and WHEEL")
    return folders[0]


def _add(archive: ZipWriter, name: str, content: Content) -> RecordEntry:
    opened, size, executable = _open(content)
    digest = hashlib.sha256()

    def blocks(stream: Stream) -> Iterator[bytes]:
        while block := stream.read(_BLOCK):
            digest.update(block)
            yield block

    with opened as stream:
        archive.add(name, size, blocks(stream), executable=executable)
    return entry_with(name, digest.digest(), size)


def _open(content: Content) -> tuple[AbstractContextManager[Stream], int, bool]:
    if isinstance(content, bytes):
        return io.BytesIO(content), len(content), False
    if isinstance(content, Path):
        status = content.stat()
        return content.open("rb"), status.st_size, bool(status.st_mode & 0o100)
    wheel, name = content.wheel, content.name
    return wheel.open(name), wheel.members[name].file_size, wheel.is_executable(name)
