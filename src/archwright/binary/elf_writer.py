"""Two edits of a linked library: moving read-only data, and changing pointers to it."""

import struct
from collections.abc import Iterable
from typing import NamedTuple

from archwright.binary.elf import Elf, Section, read_table
from archwright.binary.reading import FormatError, Stream, read_at, size_of

_ADDRESS = struct.Struct("<Q")
_RELOCATION = struct.Struct("<QQQ")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_RELA = 4
_RELATIVE = {"x86_64": 8, "aarch64": 1027}
_LOAD, _PHDR, _READABLE = 1, 6, 4
_TABLES_AT, _SEGMENT_COUNT_AT, _SECTION_BYTES, _PLACE_IN_SECTION = 32, 56, 64, 16
_LARGEST_PAGE = 1 << 16
_MAX_ADDRESS = 16 << 30


class Pointer(NamedTuple):
    target: int
    offsets: tuple[int, ...]
    """The file offsets of the address: the pointer itself, and any relocation's addend."""


class _Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_size: int
    memory_size: int
    alignment: int


def pointers_at(stream: Stream, elf: Elf, section: Section, places: Iterable[int]) -> list[Pointer]:
    """The pointers into the library itself that lie so many bytes into `section`."""
    # Without an entry in a RELA table, as with packed relocations, the address is in place.
    found = {}
    for place in places:
        (target,) = _ADDRESS.unpack(read_at(stream, section.offset + place, 8, "a pointer"))
        found[section.address + place] = Pointer(target, (section.offset + place,))
    for table in (table for table in elf.sections if table.type == _RELA and table.address):
        if table.size % _RELOCATION.size:
            raise FormatError("corrupt ELF relocation table")
        rows = _RELOCATION.iter_unpack(read_table(stream, table))
        for index, (address, kind, addend) in enumerate(rows):
            if address in found and kind == _RELATIVE.get(elf.cpu):
                addend_at = table.offset + index * _RELOCATION.size + 16
                found[address] = Pointer(addend, (*found[address].offsets, addend_at))
            elif address in found:
                del found[address]
    return list(found.values())


def repoint(stream: Stream, pointer: Pointer, target: int) -> None:
    for offset in pointer.offsets:
        _write_at(stream, offset, _ADDRESS.pack(target))


def move_section(stream: Stream, elf: Elf, section: Section, size: int) -> Section:
    """Give `section` `size` bytes in a new read-only segment, for the caller to fill.

    The segment table has no spare row, so it moves to the start of the new segment too.
    """
    table_at, sections_at = struct.unpack("<QQ", read_at(stream, _TABLES_AT, 16, "the ELF header"))
    (count,) = struct.unpack("<H", read_at(stream, _SEGMENT_COUNT_AT, 2, "the ELF header"))
    table = read_at(stream, table_at, count * _SEGMENT.size, "the ELF segment table")
    segments = [_Segment(*row) for row in _SEGMENT.iter_unpack(table)]
    ends = [segment.address + segment.memory_size for segment in segments if segment.type == _LOAD]
    if not ends or max(ends) > _MAX_ADDRESS or count >= 0xFFFE:
        raise FormatError("corrupt ELF segment table")

    # Some loaders take the table's offset for its address, so the two are made equal.
    start = _rounded(max(size_of(stream), *ends), _LARGEST_PAGE)
    table_size = (count + 1) * _SEGMENT.size
    data = _rounded(start + table_size, 256)
    total = data + size - start
    moved = _Segment(_PHDR, _READABLE, start, start, start, table_size, table_size, 8)
    segments = [moved if segment.type == _PHDR else segment for segment in segments]
    last = max(index for index, segment in enumerate(segments) if segment.type == _LOAD)
    added = _Segment(_LOAD, _READABLE, start, start, start, total, total, _LARGEST_PAGE)
    segments.insert(last + 1, added)

    _write_at(stream, start, b"".join(_SEGMENT.pack(*segment) for segment in segments))
    _write_at(stream, _TABLES_AT, _ADDRESS.pack(start))
    _write_at(stream, _SEGMENT_COUNT_AT, struct.pack("<H", count + 1))
    row = sections_at + elf.sections.index(section) * _SECTION_BYTES
    _write_at(stream, row + _PLACE_IN_SECTION, struct.pack("<QQQ", data, data, size))
    return section._replace(address=data, offset=data, size=size)


def _rounded(value: int, step: int) -> int:
    return value + -value % step


def _write_at(stream: Stream, offset: int, data: bytes) -> None:
    stream.seek(offset)
    stream.write(data)
