"""What an audit looks at: packages, their libraries, and the machine that they are meant for."""

import io
import re
from dataclasses import dataclass, field
from functools import cached_property

from archwright.binary import fatbin
from archwright.binary.cubin import read_cubin
from archwright.binary.elf import MAGIC, Elf, read_elf
from archwright.binary.fatbin import Image, Module, read_modules
from archwright.binary.manylinux import Numbers
from archwright.binary.placement import Placement, place
from archwright.binary.reading import FormatError, Stream
from archwright.binary.relocatable import read_linked_modules
from archwright.binary.static_cuda import static_cuda_major
from archwright.check.audit.bodies import Bodies, read_bodies
from archwright.check.audit.contents import Contents
from archwright.check.audit.kernels import Kernels, for_release
from archwright.core.findings import Finding
from archwright.core.machine import Cpu
from archwright.gpu.arch import Arch
from archwright.gpu.catalog import Driver, Gpu
from archwright.gpu.facts import Capability
from archwright.recipe.manifest import Manifest

ENGINE = "vllm"
LIBRARY_NAME = re.compile(r"\.so(\.[0-9]+)*$")
LOOSE_GPU_CODE = (".cubin", ".fatbin")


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
    """The path within the wheel or folder."""
    elf: Elf
    modules: tuple[Module, ...]
    bodies: tuple[Bodies, ...] = ()
    """Each module's kernel bodies, if the library is being audited and is not NVIDIA's."""
    static_cuda: int | None = None
    """The major version of a CUDA runtime that is linked into it."""

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_extension(self) -> bool:
        return any(symbol.name.startswith("PyInit_") for symbol in self.elf.defined)


@dataclass
class Package:
    name: str
    version: str | None = None
    requires: tuple[str, ...] = ()
    platforms: tuple[str, ...] = ()
    """Platform tags."""
    manifest: Manifest | None = None
    whole: bool = True
    """Whether all its files are here. A library that loose files lack may be elsewhere."""
    subject: bool = True
    """Whether it is being audited, and is not merely installed beside the target."""
    contents: Contents = field(default_factory=Contents)
    libraries: list[Library] = field(default_factory=list)
    loose: list[Module] = field(default_factory=list)
    """The GPU code in files of its own."""
    unread: list[str] = field(default_factory=list)
    """Files of GPU code that could not be read."""
    notes: list[Finding] = field(default_factory=list)
    """What came up while it was read."""

    @property
    def is_engine(self) -> bool:
        return self.name == ENGINE

    @property
    def is_nvidias(self) -> bool:
        return self.name.startswith("nvidia-")

    @property
    def gpu_code(self) -> list[Library]:
        """The libraries, and the loose code as one more."""
        loose = Library(
            f"{self.name}'s loose GPU code", Elf("cuda", "other", ()), tuple(self.loose)
        )
        return [*self.libraries, loose] if self.loose else self.libraries

    @property
    def modules(self) -> list[Module]:
        return [module for library in self.gpu_code for module in library.modules]

    @property
    def compiles_kernels(self) -> bool:
        """Whether it brings CUDA source, which it presumably compiles where it runs."""
        return bool(self.contents.matching("*.cu", "*.cuh", "*.ptx"))

    @cached_property
    def kernels(self) -> Kernels:
        """The description of the engine's kernels. Its marks of CUTLASS's hold in any package."""
        return for_release(self.version if self.is_engine else None)

    def __str__(self) -> str:
        return f"{self.name} {self.version}" if self.version else self.name

    def add(self, path: str, stream: Stream, capability: Capability) -> None:
        """Read an ELF file. Of a bystander, symbols are kept only if it is built against torch."""
        elf = read_elf(stream, symbols=self.subject)
        if elf.kind not in ("shared", "executable"):
            return
        if not self.subject and self.name != "torch" and "libtorch_cpu.so" in elf.needed:
            elf = read_elf(stream)
        if not elf.sections:
            message = f"{path} has no section table, so its GPU code and symbols cannot be found."
            self.notes.append(Finding("unreadable-library", "unchecked", message))
        modules = tuple(read_linked_modules(stream, elf))
        bodies: tuple[Bodies, ...] = ()
        if modules and self.subject and not self.is_nvidias:
            try:
                bodies = read_bodies(stream, modules, capability, self.kernels)
            except FormatError as error:
                if self.is_engine:
                    raise
                message = f"The kernels of {path} were not examined: {error.message}."
                self.notes.append(Finding("unreadable-library", "unchecked", message))
        static_cuda = static_cuda_major(stream, elf) if self.subject else None
        self.libraries.append(Library(path, elf, modules, bodies, static_cuda))

    def add_loose(self, path: str, stream: Stream) -> None:
        """Read a cubin or a fatbin."""
        data = stream.read(fatbin.MAX_PAYLOAD_BYTES)
        try:
            if data.startswith(MAGIC):
                size = len(data)
                image = Image("sass", read_cubin(data).arch, (0, 0), 0, 0, size, "none", size, size)
                self.loose.append(Module(0, size, (image,)))
            else:
                self.loose += read_modules(io.BytesIO(data))
        except FormatError:
            self.unread.append(path)
