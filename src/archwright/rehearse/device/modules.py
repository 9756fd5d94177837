"""Reads a module that the engine hands to the driver, and says what the driver would run of it."""

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from archwright.binary import elf, fatbin
from archwright.binary.cubin import Kernel, ptx_kernels, read_cubin
from archwright.binary.placement import State, place
from archwright.binary.reading import FormatError
from archwright.gpu.arch import Arch, parse_arch
from archwright.gpu.facts import Capability, Driver, Version

_INITIALIZED = re.compile(r"\.nv\.(global\.init|constant)")
_PTX_HEAD = re.compile(rb"\.version\s+(\d+)\.(\d+).*?\.target\s+(sm_\w+)", re.DOTALL)


@dataclass(frozen=True)
class LoadedModule:
    owner: str
    """The file name of the library that holds or loaded it."""
    state: State
    arch: Arch | None
    """Of the code that is run, compiled or refused."""
    holds: tuple[str, ...]
    """Its code for the reader: the chosen image, or all of them if none is for this GPU."""
    kernels: Mapping[str, Kernel] = field(default_factory=dict)
    cubin: bytes = b""

    def initial_value(self, variable: str) -> bytes:
        """Empty if it starts as zeros."""
        if not self.cubin:
            return b""
        stream = io.BytesIO(self.cubin)
        sections = elf.read_elf(stream, symbols=False).sections
        table = next(section for section in sections if section.type == elf.SYMTAB)
        names = elf.linked_strings(stream, sections, table)
        for name, _, _, index, value, size in elf.SYMBOL.iter_unpack(elf.read_table(stream, table)):
            if names[name] == variable and _INITIALIZED.match(sections[index].name):
                return self.cubin[sections[index].offset + value :][:size]
        return b""


def load_module(data: bytes, owner: str, capability: Capability, driver: Driver) -> LoadedModule:
    """`data` is a fatbin, a cubin or PTX."""
    stream, packed = io.BytesIO(data), data[:4] == fatbin.MAGIC.to_bytes(4, "little")
    if packed:
        module = fatbin.read_modules(stream)[0]
    elif data.startswith(elf.MAGIC):
        module = _alone("sass", read_cubin(data).arch, (0, 0))
    elif head := _PTX_HEAD.search(data):
        module = _alone("ptx", parse_arch(head[3].decode()), (int(head[1]), int(head[2])))
    else:
        raise FormatError("it is not a fatbin, a cubin or PTX")
    placement = place(module, capability, driver)
    if not (image := placement.image):
        if any(each.kind in ("unknown", "lto") for each in module.images):
            raise FormatError("it holds a kind of code that archwright cannot judge")
        return LoadedModule(owner, "absent", None, tuple(map(str, module.images)))
    code = fatbin.read_payload(stream, image) if packed else data
    if image.kind == "ptx":
        return LoadedModule(owner, placement.state, image.arch, (str(image),), ptx_kernels(code))
    return LoadedModule(owner, "native", image.arch, (str(image),), read_cubin(code).kernels, code)


def _alone(kind: fatbin.Kind, arch: Arch, version: Version) -> fatbin.Module:
    return fatbin.Module(0, 0, (fatbin.Image(kind, arch, version, 0, 0, 0, "none", 0, 0),))
