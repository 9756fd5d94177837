"""What a 64-bit little-endian ELF file needs and supplies.

The tables are unpacked in bulk with `struct`: torch's libraries export some 100,000 symbols.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from archwright.binary.reading import FormatError, Stream, read_at, size_of

MAGIC = b"\x7fELF"
MAX_TABLE_BYTES = 256 << 20
MAX_NAME_BYTES = 1 << 16

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SECTION = struct.Struct("<IIQQQQIIQQ")
SYMBOL = struct.Struct("<IBBHQQ")
_CPUS = {21: "ppc64le", 62: "x86_64", 183: "aarch64", 190: "cuda", 224: "amdgpu", 243: "riscv64"}
_KINDS = {1: "object", 2: "executable", 3: "shared"}
SYMTAB, _DYNAMIC, _NOBITS, _DYNSYM = 2, 6, 8, 11
_VERDEF, _VERNEED, _VERSYM = 0x6FFFFFFD, 0x6FFFFFFE, 0x6FFFFFFF
_NEEDED, _SONAME, _RPATH, _RUNPATH = 1, 14, 15, 29
_LOCAL, _WEAK = 0, 2


class UnsupportedElfError(FormatError):
    """A sound file, perhaps, but 32-bit or big-endian."""


class Section(NamedTuple):
    name: str
    type: int
    address: int
    offset: int
    size: int
    link: int


class Symbol(NamedTuple):
    name: str
    version: str | None = None
    weak: bool = False
    library: str | None = None
    """The library that must define the version of an undefined symbol, if it has one."""


@dataclass(frozen=True)
class Elf:
    cpu: str
    """`aarch64`, `x86_64`, `cuda` for a cubin, or another name."""
    kind: str
    """`shared` (which includes position-independent programs), `executable`, `object`, `other`."""
    sections: tuple[Section, ...] = field(repr=False)
    needed: tuple[str, ...] = ()
    soname: str | None = None
    rpath: tuple[str, ...] = ()
    """The folders of RUNPATH, or else of RPATH."""
    undefined: tuple[Symbol, ...] = field(default=(), repr=False)
    defined: tuple[Symbol, ...] = field(default=(), repr=False)
    versions_needed: tuple[tuple[str, str], ...] = ()
    """Pairs such as (`libc.so.6`, `GLIBC_2.17`)."""
    versions_defined: tuple[str, ...] = ()
    has_runpath: bool = False
    """Whether `rpath` is a RUNPATH, which the loader does not apply to indirect dependencies."""

    def section(self, name: str) -> Section | None:
        return next((section for section in self.sections if section.name == name), None)


class Strings:
    """A string table. Entries may overlap, so the total that is read from it is limited too."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._allowance = 16 * len(data) + (1 << 20)

    def __getitem__(self, offset: int) -> str:
        end = self._data.find(b"\0", offset, offset + MAX_NAME_BYTES) if offset < 1 << 32 else -1
        self._allowance -= end - offset
        if end < 0 or self._allowance < 0:
            raise FormatError("corrupt ELF string table")
        return self._data[offset:end].decode(errors="backslashreplace")


def is_elf(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(4) == MAGIC


def read_elf(source: Path | Stream, *, symbols: bool = True) -> Elf:
    """Read the headers and dynamic tables. With `symbols` false, the symbols are left empty."""
    if isinstance(source, Path):
        try:
            with source.open("rb") as stream:
                return read_elf(stream, symbols=symbols)
        except FormatError as error:
            raise type(error)(f"{source}: {error.message}") from None
    try:
        return _read(source, symbols)
    except struct.error:
        raise FormatError("corrupt ELF table") from None


def read_table(stream: Stream, section: Section) -> bytes:
    if section.size > MAX_TABLE_BYTES:
        raise FormatError(f"an ELF table is larger than the limit of {MAX_TABLE_BYTES >> 20} MB")
    return read_at(stream, section.offset, section.size, "an ELF table")


def linked_strings(stream: Stream, sections: tuple[Section, ...], table: Section) -> Strings:
    if table.link >= len(sections):
        raise FormatError("an ELF table names a string table that does not exist")
    return Strings(read_table(stream, sections[table.link]))


def _read(stream: Stream, with_symbols: bool) -> Elf:
    stream.seek(0)
    start = stream.read(6)
    if start[:4] != MAGIC:
        raise FormatError("not an ELF file")
    if start[4:] in (b"\1\1", b"\1\2", b"\2\2"):
        raise UnsupportedElfError("a 32-bit or big-endian ELF file, which no supported CPU runs")
    header = _HEADER.unpack(read_at(stream, 0, _HEADER.size, "the ELF header"))
    cpu = _CPUS.get(header[2], f"ELF machine {header[2]}")
    kind = _KINDS.get(header[1], "other")
    sections = _sections(stream, *header[6:7], *header[11:14], on_cpu=cpu != "cuda")
    by_type = {section.type: section for section in reversed(sections)}
    if _DYNAMIC not in by_type:
        return Elf(cpu, kind, sections)

    def table(type_: int) -> bytes:
        return read_table(stream, by_type[type_]) if type_ in by_type else b""

    strings = linked_strings(stream, sections, by_type[_DYNAMIC])
    tags: dict[int, list[str]] = {_NEEDED: [], _SONAME: [], _RPATH: [], _RUNPATH: []}
    for tag, value in struct.iter_unpack("<qQ", table(_DYNAMIC)):
        if tag == 0:
            break
        if tag in tags:
            tags[tag].append(strings[value])
    wanted = dict(_versions_needed(table(_VERNEED), strings))
    offered = dict(_versions_defined(table(_VERDEF), strings))
    undefined: list[Symbol] = []
    defined: list[Symbol] = []
    if with_symbols and _DYNSYM in by_type:
        names = linked_strings(stream, sections, by_type[_DYNSYM])
        indexes = struct.iter_unpack("<H", table(_VERSYM))
        for name, info, _, home, _, _ in SYMBOL.iter_unpack(table(_DYNSYM)):
            index = next(indexes, (0,))[0] & 0x7FFF
            if not name or info >> 4 == _LOCAL:
                continue
            if home:
                defined.append(Symbol(names[name], offered.get(index), info >> 4 == _WEAK))
            else:
                library, version = wanted.get(index, (None, None))
                undefined.append(Symbol(names[name], version, info >> 4 == _WEAK, library))
    return Elf(
        cpu,
        kind,
        sections,
        needed=tuple(tags[_NEEDED]),
        soname=next(iter(tags[_SONAME]), None),
        rpath=tuple(
            part for path in tags[_RUNPATH] or tags[_RPATH] for part in path.split(":") if part
        ),
        undefined=tuple(undefined),
        defined=tuple(defined),
        versions_needed=tuple(wanted.values()),
        versions_defined=tuple(offered.values()),
        has_runpath=bool(tags[_RUNPATH]),
    )


def _sections(
    stream: Stream, offset: int, entry_size: int, count: int, names_index: int, *, on_cpu: bool
) -> tuple[Section, ...]:
    if offset == 0:
        return ()
    if entry_size != _SECTION.size:
        raise FormatError("corrupt ELF header")
    # Counts that do not fit the header's 16 bits are kept in the first section.
    first = _SECTION.unpack(read_at(stream, offset, entry_size, "the ELF section table"))
    count = count or first[5]
    names_index = first[6] if names_index == 0xFFFF else names_index
    if names_index >= count or count > 1 << 20:
        raise FormatError("corrupt ELF header")
    rows = list(
        _SECTION.iter_unpack(read_at(stream, offset, count * entry_size, "the ELF section table"))
    )
    names = Strings(read_table(stream, Section("", 0, 0, *rows[names_index][4:7])))
    sections = tuple(Section(names[row[0]], row[1], *row[3:7]) for row in rows)
    file_size = size_of(stream)
    # A cubin has section types of its own that take no room in the file.
    for section in sections[1:] if on_cpu else ():
        if section.type != _NOBITS and section.offset + section.size > file_size:
            raise FormatError(f"section {section.name!r} runs past the end of the file")
    return sections


def _chain(data: bytes, position: int, layout: str) -> Iterator[tuple[int, tuple[int, ...]]]:
    """The entries of a linked list, each of which ends with the distance to the next."""
    while data:
        entry = struct.unpack_from(layout, data, position)
        yield position, entry
        if entry[-1] == 0:
            return
        position += entry[-1]


def _versions_needed(data: bytes, strings: Strings) -> Iterator[tuple[int, tuple[str, str]]]:
    room = len(data) // 16
    for position, (_, _, library, first, _) in _chain(data, 0, "<HHIII"):
        for _, (_, _, index, name, _) in _chain(data, position + first, "<IHHII"):
            if (room := room - 1) < 0:
                raise FormatError("corrupt ELF version table")
            yield index & 0x7FFF, (strings[library], strings[name])


def _versions_defined(data: bytes, strings: Strings) -> Iterator[tuple[int, str]]:
    for position, (_, flags, index, _, _, first, _) in _chain(data, 0, "<HHHHIII"):
        if not flags & 1:  # The base entry is the file's own name.
            yield index, strings[struct.unpack_from("<I", data, position + first)[0]]
