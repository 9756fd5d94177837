"""Reads a wheel that may be truncated, corrupt or hostile."""

import re
import shlex
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from email.message import Message
from email.parser import HeaderParser
from functools import cached_property
from pathlib import Path

from packaging.tags import Tag, parse_tag
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from archwright.binary.elf import MAGIC
from archwright.binary.reading import FormatError, Stream
from archwright.core.errors import InputError

MAX_MEMBERS = 250_000
MAX_MEMBER_BYTES = 8 << 30
MAX_TOTAL_BYTES = 32 << 30
MAX_RATIO = 200
"""How far a member, or the whole wheel, may expand once it is larger than `RATIO_FROM_BYTES`."""
RATIO_FROM_BYTES = 128 << 20
MAX_READ_BYTES = 64 << 20

_BLOCK = 1 << 20
_DAMAGE = (
    EOFError,
    NotImplementedError,
    OverflowError,
    ValueError,
    struct.error,
    zipfile.BadZipFile,
    zlib.error,
)
_AGAIN = "Download or build it again."
_COPY_MARK = re.compile(r"( ?\([0-9]+\)|( -)? copy( [0-9]+)?| [0-9]+)+(?=\.whl$)", re.IGNORECASE)
"""What browsers and file managers add to the name of a second copy."""


class Wheel:
    """An open wheel whose names and sizes have been checked. Use it in a `with` block.

    Reading a member to its end checks its CRC.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        if path.exists() and not path.is_file():  # Opening a pipe would wait for ever.
            raise InputError(f"{path} is not a regular file, so it cannot be read as a wheel")
        try:
            self._zip = zipfile.ZipFile(path)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror or error}") from None
        except _DAMAGE:
            raise FormatError(f"{path} is not a wheel, or is truncated", fix=_AGAIN) from None
        try:
            self.members = self._checked_members()
            """The files by name, in the archive's order, without folders."""
            self.dist_info = self._find_dist_info()
            """The name of the `.dist-info` folder."""
        except FormatError:
            self.close()
            raise

    def __enter__(self) -> "Wheel":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._zip.close()

    @cached_property
    def metadata(self) -> Message:
        return self._headers("METADATA")

    @property
    def name(self) -> str:
        return self._field("Name")

    @property
    def version(self) -> str:
        return self._field("Version")

    @cached_property
    def tags(self) -> frozenset[Tag]:
        """The tags in the WHEEL file."""
        lines = self._headers("WHEEL").get_all("Tag", [])
        try:
            return frozenset(tag for line in lines for tag in parse_tag(str(line).strip()[:300]))
        except ValueError:
            raise self._refusal("its WHEEL file has an invalid tag") from None

    @property
    def install_tags(self) -> frozenset[Tag]:
        """The tags in the file name, which installers go by; `tags` if it has been renamed."""
        return self.tags_in(_COPY_MARK.sub("", self.path.name)) or self.tags

    def tags_in(self, file_name: str) -> frozenset[Tag]:
        """The tags in a file name; none unless it is a valid name for this wheel."""
        try:
            name, version, _, tags = parse_wheel_filename(file_name)
            own = (name, version) == (canonicalize_name(self.name), Version(self.version))
        except (InvalidWheelFilename, InvalidVersion):
            return frozenset()
        return tags if own and re.fullmatch(r"[\w.+!-]+", file_name) else frozenset()

    @contextmanager
    def open(self, name: str) -> Iterator[Stream]:
        """A member as a stream, for reading from start to end."""
        if name not in self.members:
            raise self._refusal(f"it has no {name}")
        try:
            with self._zip.open(self.members[name]) as stream:
                yield stream
        except _DAMAGE as error:
            message = f"{self.path}: {name} is corrupt ({error})"
            raise FormatError(message, fix=_AGAIN) from None

    def read(self, name: str, limit: int = MAX_READ_BYTES) -> bytes:
        if name in self.members and self.members[name].file_size > limit:
            raise self._refusal(f"{name} is larger than the limit of {limit:,} bytes")
        with self.open(name) as stream:
            return stream.read(limit + 1)

    def is_elf(self, name: str) -> bool:
        with self.open(name) as stream:
            return stream.read(4) == MAGIC

    def verify(self, name: str) -> None:
        with self.open(name) as stream:
            while stream.read(_BLOCK):
                pass

    def copy(self, name: str, sink: Stream) -> None:
        with self.open(name) as stream:
            while block := stream.read(_BLOCK):
                sink.write(block)

    def is_executable(self, name: str) -> bool:
        return bool(self.members[name].external_attr >> 16 & 0o111)

    def extract(self, name: str, destination: Path) -> Path:
        """Write a member to the file `destination`, with mode 755 or 644."""
        destination.parent.mkdir(parents=True, exist_ok=True)
        with destination.open("wb") as sink:
            self.copy(name, sink)
        destination.chmod(0o755 if self.is_executable(name) else 0o644)
        return destination

    def _refusal(self, why: str) -> FormatError:
        return FormatError(f"{self.path} is refused: {why}")

    def _checked_members(self) -> dict[str, zipfile.ZipInfo]:
        entries = self._zip.infolist()
        if len(entries) > MAX_MEMBERS:
            raise self._refusal(f"it has more members than the limit of {MAX_MEMBERS:,}")
        members: dict[str, zipfile.ZipInfo] = {}
        archive_size = self.path.stat().st_size
        for entry in entries:
            if fault := _fault(entry, archive_size):
                raise self._refusal(f"{entry.orig_filename!r} {fault}")
            if entry.filename in members:
                raise self._refusal(f"it has two members named {entry.filename!r}")
            if not entry.is_dir():
                members[entry.filename] = entry
        total = sum(entry.file_size for entry in entries)
        if sum(entry.compress_size for entry in entries) > archive_size:
            raise self._refusal("its members overlap")
        if total > MAX_TOTAL_BYTES or total > max(RATIO_FROM_BYTES, MAX_RATIO * archive_size):
            raise self._refusal(
                f"it expands to {total:,} bytes; the limits are {MAX_TOTAL_BYTES >> 30} GB "
                f"and {MAX_RATIO} times its size"
            )
        return members

    def _find_dist_info(self) -> str:
        parts = (name.partition("/") for name in self.members)
        folders = [
            top for top, _, rest in parts if top.endswith(".dist-info") and rest == "METADATA"
        ]
        if len(folders) != 1:
            raise self._refusal(f"a wheel has one .dist-info/METADATA, and this has {len(folders)}")
        return folders[0]

    def _headers(self, name: str) -> Message:
        text = self.read(f"{self.dist_info}/{name}").decode("utf-8-sig", errors="replace")
        return HeaderParser().parsestr(text)

    def _field(self, name: str) -> str:
        if not self.metadata[name]:
            raise self._refusal(f"its METADATA has no {name}")
        return str(self.metadata[name]).strip()


def require_installable_name(path: Path) -> None:
    """Refuse a file name such as `NAME (1).whl` at once, as an installer would much later."""
    with Wheel(path) as wheel:
        if wheel.tags_in(path.name):
            return
        name, tags = canonicalize_name(wheel.name).replace("-", "_"), tag_text(wheel.install_tags)
        proper = path.parent / f"{name}-{wheel.version}-{tags}.whl"
        raise InputError(
            f"{path.name!r} is not a valid file name for a wheel of {wheel.name} {wheel.version}",
            fix=f"Rename it: mv -i {shlex.join([str(path), str(proper)])}",
        )


def tag_text(tags: frozenset[Tag]) -> str:
    """The tags as a file name spells them: `cp38-abi3-manylinux_2_28_aarch64`."""
    parts = zip(*((tag.interpreter, tag.abi, tag.platform) for tag in tags), strict=True)
    return "-".join(".".join(sorted(set(part))) for part in parts)


def _fault(entry: zipfile.ZipInfo, archive_size: int) -> str | None:
    name = entry.orig_filename
    parts = name.removesuffix("/").split("/")
    if name.startswith("/") or ".." in name.replace("\\", "/").split("/") or name[1:3] == ":/":
        return "is a path that escapes the archive"
    if "" in parts or "." in parts or "\\" in name or min(name) < " ":
        return "is not a plain relative path"
    if stat.S_ISLNK(entry.external_attr >> 16):
        return "is a symbolic link"
    if entry.flag_bits & 1:
        return "is encrypted"
    # zipfile puts no bound on what one read of bzip2 or LZMA data expands to.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return "is neither stored nor deflated"
    if not 0 <= entry.header_offset <= archive_size - entry.compress_size:
        return "lies outside the file, which is truncated or corrupt"
    if entry.file_size > min(
        MAX_MEMBER_BYTES, max(RATIO_FROM_BYTES, MAX_RATIO * entry.compress_size)
    ):
        return (
            f"expands from {entry.compress_size:,} to {entry.file_size:,} bytes; the limits are "
            f"{MAX_MEMBER_BYTES >> 30} GB and {MAX_RATIO} times"
        )
    return None
