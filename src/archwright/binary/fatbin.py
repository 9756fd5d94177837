"""Reads the GPU code that nvcc embeds in a library.

The `.nv_fatbin` section holds one container for each source file, which we call a module. A module
holds images of that file's kernels: machine code or PTX, each for one architecture. NVIDIA does not
document the layout, so the tests compare this reader with cuobjdump.
"""

import io
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import lz4.block
import zstandard

from archwright.binary import elf as elves
from archwright.binary.reading import FormatError, Stream, read_at, size_of
from archwright.gpu.arch import Arch

SECTION = ".nv_fatbin"
MAGIC = 0xBA55ED50
MODULE_HEADER = struct.Struct("<IHHQ")
"""Magic, version, header size, body size."""
IMAGE_HEADER = struct.Struct("<HHIQIIHHIIIQQQ")
"""Kind, version, header size, payload size, compressed size, options offset, minor and major
version of the code, architecture, name offset, name size, flags, reserved, uncompressed size."""
MAX_PAYLOAD_BYTES = 1 << 30
MAX_IMAGES = 500_000

Kind = Literal["ptx", "sass", "lto", "unknown"]
Compression = Literal["none", "lz4", "zstd", "unknown"]

_KINDS: dict[int, Kind] = {1: "ptx", 2: "sass", 8: "lto"}
_COMPRESSIONS: dict[int, Compression] = {0: "none", 0x2000: "lz4", 0x8000: "zstd"}
_COMPRESSION_FLAGS = 0xF000
_SUFFIXES = {0: "", 1: "a", 2: "f"}
_BLOCK = 1 << 20
_ENTRY = re.compile(rb"\.entry\s+([\w$%]+)\s*[(.{]")
_FUNCTION, _CUDA_ENTRY = 2, 0x10


@dataclass(frozen=True)
class Image:
    kind: Kind
    """`sass` is machine code. `lto` is input for the device linker, which the driver cannot run."""
    arch: Arch
    version: tuple[int, int]
    """The PTX version of a PTX image, such as (9, 2)."""
    offset: int
    """The file offset of the image's header."""
    header_size: int
    size: int
    """The size of header, payload and padding together."""
    compression: Compression
    stored_size: int
    """The size of the payload in the file."""
    plain_size: int
    """The size of the decompressed payload."""

    def __str__(self) -> str:
        if self.kind == "ptx":
            return f"PTX {self.version[0]}.{self.version[1]} for {self.arch}"
        return self.arch.sm if self.kind == "sass" else f"{self.kind} code for {self.arch}"


@dataclass(frozen=True)
class Module:
    offset: int
    """The file offset of the container's header."""
    size: int
    """The size of header and images, without the padding that follows."""
    images: tuple[Image, ...]
    objects: tuple["Module", ...] = ()
    """What nvlink made it from, if `read_linked_modules` read it."""


def read_modules(source: Path | Stream, elf: elves.Elf | None = None) -> list[Module]:
    """Every module of an ELF file, or of a file that `fatbinary` wrote. Reads only headers."""
    if isinstance(source, Path):
        try:
            with source.open("rb") as stream:
                return read_modules(stream, elf)
        except FormatError as error:
            raise type(error)(f"{source}: {error.message}") from None
    source.seek(0)
    if source.read(4) == MAGIC.to_bytes(4, "little"):
        return modules_in(source, 0, size_of(source))
    sections = (elf or elves.read_elf(source, symbols=False)).sections
    holders = [section for section in sections if section.name == SECTION]
    if sum(section.size for section in holders) > size_of(source):
        raise FormatError("the sections of GPU code are larger than the file")
    return [module for each in holders for module in modules_in(source, each.offset, each.size)]


def modules_in(stream: Stream, offset: int, size: int) -> list[Module]:
    """The modules in a range of a file. Zero bytes may separate them."""
    modules: list[Module] = []
    end, allowance = offset + size, MAX_IMAGES
    while (offset := _skip_zeros(stream, offset, end)) < end:
        header = read_at(stream, offset, MODULE_HEADER.size, "a GPU module")
        magic, version, header_size, body_size = MODULE_HEADER.unpack(header)
        if magic != MAGIC or version != 1 or header_size < MODULE_HEADER.size:
            raise FormatError(f"unrecognised GPU module at offset {offset:#x}")
        stop = offset + header_size + body_size
        if stop > end:
            raise FormatError(f"the GPU module at offset {offset:#x} is truncated")
        images: list[Image] = []
        position = offset + header_size
        while position < stop and len(images) < allowance:
            images.append(_image(stream, position, stop))
            position += images[-1].size
        if (allowance := allowance - 1 - len(images)) < 0:
            raise FormatError(f"more GPU images than the limit of {MAX_IMAGES:,}")
        modules.append(Module(offset, stop - offset, tuple(images)))
        offset = stop
    return modules


def _skip_zeros(stream: Stream, offset: int, end: int) -> int:
    step = 64
    while offset < end:
        block = read_at(stream, offset, min(step, end - offset), "the GPU code")
        if block != bytes(len(block)):
            return offset + len(block) - len(block.lstrip(b"\0"))
        offset += len(block)
        step = min(step * 4, _BLOCK)
    return end


def _image(stream: Stream, offset: int, stop: int) -> Image:
    fields = IMAGE_HEADER.unpack(read_at(stream, offset, IMAGE_HEADER.size, "a GPU image"))
    kind, _, header_size, padded, packed, _, minor, major, arch, _, _, flags, _, plain = fields
    compression = _COMPRESSIONS.get(flags & _COMPRESSION_FLAGS, "unknown")
    suffix = _SUFFIXES.get(flags >> 20 & 3)
    if compression == "none":
        packed = plain = padded
    if header_size < IMAGE_HEADER.size or offset + header_size + padded > stop or packed > padded:
        raise FormatError(f"the GPU image at offset {offset:#x} is corrupt")
    return Image(
        kind="unknown" if suffix is None else _KINDS.get(kind, "unknown"),
        arch=Arch(arch // 10, arch % 10, suffix or ""),
        version=(major, minor),
        offset=offset,
        header_size=header_size,
        size=header_size + padded,
        compression=compression,
        stored_size=packed,
        plain_size=plain,
    )


def read_payload(stream: Stream, image: Image) -> bytes:
    """An image's cubin, or its PTX text without the closing zero bytes."""
    payload = io.BytesIO()
    payload.writelines(_blocks(stream, image))
    return payload.getvalue().rstrip(b"\0") if image.kind == "ptx" else payload.getvalue()


def _blocks(stream: Stream, image: Image) -> Iterator[bytes]:
    place = f"the GPU image at offset {image.offset:#x}"
    if image.plain_size > MAX_PAYLOAD_BYTES:
        raise FormatError(f"{place} expands past the limit of {MAX_PAYLOAD_BYTES >> 20} MB")
    if image.compression == "unknown":
        raise FormatError(f"{place} is compressed in a way that archwright does not know")
    stored = read_at(stream, image.offset + image.header_size, image.stored_size, place)
    total = 0
    try:
        if image.compression == "zstd":
            reader = zstandard.ZstdDecompressor().stream_reader(stored)
            while (block := reader.read(_BLOCK)) and (
                total := total + len(block)
            ) <= image.plain_size:
                yield block
        elif image.compression == "none":
            total = len(stored)
            yield stored
        elif image.plain_size <= 255 * len(stored):  # LZ4 cannot expand further.
            block = lz4.block.decompress(stored, uncompressed_size=image.plain_size)
            total = len(block)
            yield block
    except (zstandard.ZstdError, lz4.block.LZ4BlockError, ValueError) as error:
        raise FormatError(f"{place} cannot be decompressed: {error}") from None
    if total != image.plain_size:
        raise FormatError(f"{place} does not expand to the size that its header gives")


def kernel_names(stream: Stream, image: Image) -> list[str]:
    """The mangled names of an image's kernels, sorted."""
    if image.kind == "ptx":
        names: set[bytes] = set()
        tail = b""
        for block in _blocks(stream, image):
            text = tail + block
            names.update(_ENTRY.findall(text))
            tail = text[-elves.MAX_NAME_BYTES :]
        return sorted(name.decode() for name in names)
    if image.kind != "sass":
        return []
    cubin = io.BytesIO(read_payload(stream, image))
    sections = elves.read_elf(cubin, symbols=False).sections
    table = next((section for section in sections if section.type == elves.SYMTAB), None)
    if table is None:
        return []
    if table.size % elves.SYMBOL.size:
        raise FormatError(f"the GPU image at offset {image.offset:#x} has a corrupt symbol table")
    strings = elves.linked_strings(cubin, sections, table)
    return sorted(
        strings[name]
        for name, info, other, *_ in elves.SYMBOL.iter_unpack(elves.read_table(cubin, table))
        if info & 0xF == _FUNCTION and other & _CUDA_ENTRY
    )
