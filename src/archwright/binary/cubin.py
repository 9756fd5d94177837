"""Reads a cubin: the ELF file that holds machine code for one GPU architecture.

NVIDIA does not document the attribute records, so the tests compare this reader with cuobjdump.
"""

import io
import math
import re
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from archwright.binary import elf as elves
from archwright.binary import sass
from archwright.binary.kernel import REFUSAL, Kernel
from archwright.binary.ptx_reader import ptx_kernels
from archwright.binary.reading import FormatError
from archwright.gpu.arch import Arch

__all__ = ["Cubin", "Kernel", "ptx_kernels", "read_cubin"]

_FUNCTION, _ENTRY = 2, 0x10
_RESERVED_SHARED_BYTES = 1024
_SIZED_RECORD = 4
_MAX_THREADS, _EXTERNS, _REQUIRED_THREADS, _FRAME, _STACK = 0x05, 0x0F, 0x10, 0x11, 0x12
_PARAMETER, _REGISTERS, _LARGE_PARAMETER = 0x17, 0x2F, 0x45
_ARCH_SPECIFIC = 0x09
_UNBOUNDED = 0xFFFFFFFF
_ASSERTION, _PRINTF = "__assertfail", "vprintf"
_TARGET_OPTION = re.compile(rb"-arch[ =]sm_(\d+)([af])")


@dataclass(frozen=True)
class Cubin:
    arch: Arch
    kernels: Mapping[str, Kernel]
    """The entry points by mangled name, in the cubin's order. Each is read when it is asked for."""


def read_cubin(data: bytes) -> Cubin:
    try:
        file = _File(data)
        return Cubin(file.arch, _CubinKernels(file))
    except (struct.error, IndexError):
        raise FormatError("the cubin is corrupt") from None


class _CubinKernels(Mapping[str, Kernel]):
    def __init__(self, file: "_File") -> None:
        self._file = file
        self._read: dict[str, Kernel] = {}

    @cached_property
    def _symbols(self) -> dict[str, int]:
        return {
            self._file.strings[name]: index
            for index, (name, info, other, *_) in enumerate(self._file.symbols)
            if info & 0xF == _FUNCTION and other & _ENTRY
        }

    def __iter__(self) -> Iterator[str]:
        return iter(self._symbols)

    def __len__(self) -> int:
        return len(self._symbols)

    def __contains__(self, name: object) -> bool:
        return name in self._symbols

    def __getitem__(self, name: str) -> Kernel:
        if name not in self._read:
            try:
                self._read[name] = self._file.kernel(name, self._symbols[name])
            except (struct.error, IndexError):
                raise FormatError(f"the cubin's record of {name} is corrupt") from None
        return self._read[name]


class _File:
    def __init__(self, data: bytes) -> None:
        elf = elves.read_elf(io.BytesIO(data), symbols=False)
        if elf.cpu != "cuda":
            raise FormatError(f"not a cubin, but an ELF file for {elf.cpu}")
        self.data, self.sections = data, elf.sections
        self.by_name = {section.name: section for section in elf.sections}
        self.symbols = list(elves.SYMBOL.iter_unpack(self.contents(".symtab")))
        self.strings = elves.Strings(self.contents(".strtab"))
        self.arch = self._arch()

    def contents(self, name: str) -> bytes:
        if (section := self.by_name.get(name)) is None:
            return b""
        if section.offset + section.size > len(self.data):
            raise FormatError(f"section {name!r} runs past the end of the cubin")
        return self.data[section.offset : section.offset + section.size]

    def records(self, name: str) -> Iterator[tuple[int, bytes]]:
        """Each attribute of a section, with its value."""
        data, position = self.contents(name), 0
        while position < len(data):
            form, attribute, size = struct.unpack_from("<BBH", data, position)
            start = position + (4 if form == _SIZED_RECORD else 2)
            position += 4 + (size if form == _SIZED_RECORD else 0)
            yield attribute, data[start:position]

    def _arch(self) -> Arch:
        (flags,) = struct.unpack_from("<I", self.data, 48)
        # Version 8 of the ABI moved the number, and CUDA 13 moved the `a` to a record.
        if self.data[8] < 8:
            number, specific = flags & 0xFF, flags & 0x800
        else:
            number, specific = flags >> 8 & 0xFF, flags & 0x8
        compatibility = dict(self.records(".nv.compat"))
        suffix = "a" if specific or any(compatibility.get(_ARCH_SPECIFIC, b"")) else ""
        # Only the assembler's command line, which it keeps in a note, tells family code apart.
        option = _TARGET_OPTION.search(self.contents(".note.nv.tkinfo"))
        if not suffix and option and option[1] == b"%d" % number:
            suffix = option[2].decode()
        return Arch(number // 10, number % 10, suffix)

    @cached_property
    def resources(self) -> dict[tuple[int, int], int]:
        """The registers, frame and stack of each function, by attribute and symbol."""
        return {
            (attribute, symbol): amount
            for attribute, value in self.records(".nv.info")
            if attribute in (_REGISTERS, _FRAME, _STACK)
            for symbol, amount in struct.iter_unpack("<II", value)
        }

    @cached_property
    def fatal_slots(self) -> tuple[set[int], set[int]]:
        """The slots of the address bank that hold `__assertfail` and CUTLASS's refusal."""
        assertions, refusals = set(), set()
        for slot, _, symbol in [
            *struct.iter_unpack("<QII", self.contents(".rel.nv.constant4")),
            *struct.iter_unpack("<QII8x", self.contents(".rela.nv.constant4")),
        ]:
            name, _, _, home, offset, size = self.symbols[symbol]
            if not home and self.strings[name] == _ASSERTION:
                assertions.add(slot)
            elif home < len(self.sections) and self.sections[home].name == ".nv.global.init":
                start = self.sections[home].offset + offset
                if REFUSAL in self.data[start : start + min(size, 256)]:
                    refusals.add(slot)
        return assertions, refusals

    def kernel(self, name: str, symbol: int) -> Kernel:
        sizes: dict[int, int] = {}
        externs: set[str] = set()
        threads = None
        for attribute, value in self.records(f".nv.info.{name}"):
            if attribute in (_PARAMETER, _LARGE_PARAMETER):
                ordinal, word = struct.unpack("<4xH2xI", value)
                sizes[ordinal] = word >> 18 if attribute == _PARAMETER else word & 0xFFFF
            elif attribute in (_MAX_THREADS, _REQUIRED_THREADS):
                threads = math.prod(struct.unpack("<3I", value))
            elif attribute == _EXTERNS:
                indexes = struct.iter_unpack("<I", value)
                externs.update(self.strings[self.symbols[index][0]] for (index,) in indexes)
        shared = section.size if (section := self.by_name.get(f".nv.shared.{name}")) else 0
        if self.arch.major >= 9:
            shared = max(0, shared - _RESERVED_SHARED_BYTES)
        if (stack := self.resources.get((_STACK, symbol), _UNBOUNDED)) == _UNBOUNDED:
            stack = self.resources.get((_FRAME, symbol), 0)
        code = self.contents(f".text.{name}") if self.arch.major >= 7 else b""
        calls = sass.Calls(only_system_calls=False)
        if externs and externs <= {_ASSERTION, _PRINTF}:
            calls = sass.Calls(*self.fatal_slots)
        return Kernel(
            name=name,
            registers=self.resources.get((_REGISTERS, symbol), 0),
            shared_bytes=shared,
            local_bytes=stack,
            max_threads=threads,
            parameter_sizes=tuple(sizes[ordinal] for ordinal in sorted(sizes)),
            only_traps=sass.only_traps(code, self.arch.major, calls),
            is_empty=sass.is_empty(code),
        )
