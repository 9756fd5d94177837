"""Writes a stand-in for NVIDIA's driver library, for either CPU and without a compiler."""

import struct
from collections.abc import Sequence
from pathlib import Path

from archwright.binary.elf import MAGIC, SYMBOL
from archwright.core.machine import Cpu

SONAME = "libcuda.so.1"

# ELF's number for the CPU, and a function that returns 34, CUDA_ERROR_STUB_LIBRARY.
_MACHINES: dict[Cpu, tuple[int, bytes]] = {
    "aarch64": (183, struct.pack("<II", 0x52800440, 0xD65F03C0)),  # mov w0, #34; ret
    "x86_64": (62, bytes.fromhex("f30f1efa b8 22000000 c3")),  # endbr64; mov eax, 34; ret
}
_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_PAGE = 1 << 16
_GLOBAL_FUNCTION = 0x12
_GNU_STACK = 0x6474E551


def write_driver_stub(folder: Path, cpu: Cpu, functions: Sequence[str]) -> None:
    """Write `libcuda.so`, to link against, and `libcuda.so.1`, to load where there is no driver."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "libcuda.so").write_bytes(_library(cpu, functions))
    (folder / SONAME).symlink_to("libcuda.so")


def _strings(names: Sequence[str]) -> tuple[bytes, dict[str, int]]:
    table, offsets = bytearray(1), {}
    for name in names:
        offsets[name] = len(table)
        table += name.encode() + b"\0"
    return bytes(table), offsets


def _library(cpu: Cpu, functions: Sequence[str]) -> bytes:
    machine, code = _MACHINES[cpu]
    strings, at = _strings([SONAME, ".text", ".dynstr", ".dynsym", ".hash", ".dynamic", *functions])
    image = bytearray(_HEADER.size + 4 * _SEGMENT.size)
    sections = [bytes(_SECTION.size)]

    def add(name: str, data: bytes, kind: int, flags: int, link: int = 0, entry: int = 0) -> int:
        """Append a section. A writable one is mapped a page further on than it lies in the file."""
        image.extend(bytes(-len(image) % 16))
        offset, address = len(image), len(image) + (_PAGE if flags & 1 else 0)
        first_global = int(name == ".dynsym")
        place = (address, offset, len(data), link, first_global, 8, entry)
        sections.append(_SECTION.pack(at[name], kind, flags, *place))
        image.extend(data)
        return address

    text = add(".text", code, kind=1, flags=6)
    dynstr = add(".dynstr", strings, kind=3, flags=2)
    symbols = [SYMBOL.pack(at[name], _GLOBAL_FUNCTION, 0, 1, text, len(code)) for name in functions]
    dynsym = add(".dynsym", b"".join([bytes(SYMBOL.size), *symbols]), 11, 2, 2, SYMBOL.size)
    # One hash bucket, whose chain runs from the last symbol to the first.
    count = len(functions)
    chain = struct.pack(f"<{count + 4}I", 1, count + 1, count, 0, *range(count))
    hashes = add(".hash", chain, kind=5, flags=2, link=3, entry=4)
    tags = {
        14: at[SONAME],
        4: hashes,
        5: dynstr,
        6: dynsym,
        10: len(strings),
        11: SYMBOL.size,
        0: 0,
    }
    table = b"".join(struct.pack("<qQ", *tag) for tag in tags.items())
    dynamic = add(".dynamic", table, kind=6, flags=3, link=2, entry=16)

    end = dynamic - _PAGE
    writable = (6, end, dynamic, dynamic, len(table), len(table))
    segments = [
        _SEGMENT.pack(1, 5, 0, 0, 0, end, end, _PAGE),
        _SEGMENT.pack(1, *writable, _PAGE),
        _SEGMENT.pack(2, *writable, 8),
        _SEGMENT.pack(_GNU_STACK, 6, 0, 0, 0, 0, 0, 16),
    ]
    sizes = (_HEADER.size, _SEGMENT.size, len(segments), _SECTION.size, len(sections), 2)
    head = _HEADER.pack(MAGIC + b"\2\1\1", 3, machine, 1, 0, _HEADER.size, len(image), 0, *sizes)
    head += b"".join(segments)
    return head + image[len(head) :] + b"".join(sections)
