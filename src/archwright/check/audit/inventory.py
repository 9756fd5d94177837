"""What an audit looks at: packages, their libraries, and the machine that they are meant for."""

import re
from dataclasses import dataclass, field, replace

from archwright.binary.elf import Elf, read_elf
from archwright.binary.fatbin import Module, kernel_names, read_modules
from archwright.binary.manylinux import Numbers
from archwright.binary.placement import Placement, place
from archwright.binary.reading import FormatError, Stream
from archwright.core.findings import Finding
from archwright.core.machine import Cpu
from archwright.gpu.arch import Arch
from archwright.gpu.catalog import Driver, Gpu
from archwright.recipe.manifest import Manifest

ENGINE = "vllm"
LIBRARY_NAME = re.compile(r"\.so(\.[0-9]+)*$")
MAX_KERNEL_BYTES = 32 << 30
"""How much of one library's GPU code is decompressed to learn its kernels' names."""


@dataclass(frozen=True)
class Machine:
    gpu: Gpu
    driver: Driver
    cpus: tuple[Cpu, ...]
    glibc: Numbers | None

    def place(self, module: Module) -> Placement:
        return place(module, self.gpu.capability, self.driver)

    @property
    def arch(self) -> Arch:
        return Arch(*self.gpu.capability)


@dataclass(frozen=True)
class Library:
    path: str
    """Relative to the wheel or folder."""
    elf: Elf
    modules: tuple[Module, ...]
    kernels: tuple[tuple[str, ...], ...] = ()
    """For the engine's libraries, the mangled kernel names of each module."""

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


@dataclass
class Package:
    name: str
    version: str | None = None
    requires: tuple[str, ...] = ()
    platforms: tuple[str, ...] = ()
    """Platform tags."""
    manifest: Manifest | None = None
    whole: bool = True
    """False for loose files, where a library that is not there may lie elsewhere."""
    subject: bool = True
    """False for the packages of an environment that merely lie beside what is audited."""
    libraries: list[Library] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)
    """What came up while it was read."""

    @property
    def is_engine(self) -> bool:
        return self.name == ENGINE

    @property
    def is_nvidias(self) -> bool:
        return self.name.startswith("nvidia-")

    def __str__(self) -> str:
        return f"{self.name} {self.version}" if self.version else self.name

    def add(self, path: str, stream: Stream) -> None:
        """Read an ELF file. Of a bystander, symbols are kept only if it is built against torch."""
        elf = read_elf(stream, symbols=self.subject)
        if elf.kind not in ("shared", "executable"):
            return
        if not self.subject and self.name != "torch" and "libtorch_cpu.so" in elf.needed:
            elf = read_elf(stream)
        if not elf.sections:
            message = f"{path} has no section table, so its GPU code and symbols cannot be found."
            self.notes.append(Finding("unreadable-library", "unchecked", message))
        library = Library(path, elf, tuple(read_modules(stream, elf)))
        if self.is_engine:
            library = replace(library, kernels=_kernels(stream, library.modules))
        self.libraries.append(library)


def _kernels(stream: Stream, modules: tuple[Module, ...]) -> tuple[tuple[str, ...], ...]:
    """Every image of a module names the same kernels, so the smallest is read."""
    images = [
        min(
            (image for image in module.images if image.kind in ("ptx", "sass")),
            key=lambda image: image.plain_size,
            default=None,
        )
        for module in modules
    ]
    if sum(image.plain_size for image in images if image) > MAX_KERNEL_BYTES:
        raise FormatError(f"its GPU code expands past the limit of {MAX_KERNEL_BYTES >> 30} GB")
    return tuple(tuple(kernel_names(stream, image)) if image else () for image in images)
