"""Finds the PTX behind a wheel's machine code, lowers it, and assembles it for Hopper."""

import hashlib
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from archwright.binary import fatbin
from archwright.binary.elf import read_elf, read_table
from archwright.binary.placement import best_image
from archwright.binary.reading import FormatError
from archwright.binary.wheel import Wheel
from archwright.core.errors import CommandError, InputError
from archwright.core.machine import host_cpu
from archwright.core.models import Model
from archwright.core.scheduler import Scheduler
from archwright.gpu.arch import parse_arch
from archwright.gpu.facts import Capability
from archwright.lowering.rewriting import HOPPER, lower_ptx, refusal
from archwright.recipe.lock import Lock
from archwright.recipe.manifest import Manifest, require_manifest
from archwright.recipe.model import Recipe
from archwright.retarget.assembler import assembler_from
from archwright.retarget.assembly import Ptx, assemble, estimate
from archwright.source.prepare import official_files
from archwright.store.kept_ptx import find_ptx, has_ptx
from archwright.store.pins import Sha256

NO_PTX = "its PTX is not in this machine's cache"
_UNFUSED = re.compile(rb"-fmad[ =]false")


@dataclass(frozen=True)
class LibraryModule:
    """A module of a library, with its machine code for one GPU."""

    library: str
    """The path in the wheel."""
    file: Path
    number: int
    """From 1, in the library's order."""
    image: fatbin.Image
    kernels: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.library}, module {self.number}"

    def machine_code(self) -> bytes:
        with self.file.open("rb") as stream:
            return fatbin.read_payload(stream, self.image)


class ModuleRecord(Model):
    """The hashes that lead from the wheel's machine code to Hopper's."""

    name: str
    machine_code: Sha256
    ptx: Sha256 | None = None
    lowered: Sha256 | None = None
    rules: dict[str, int] = {}  # noqa: RUF012
    failure: str | None = None


def modules_of(library: str, file: Path, capability: Capability) -> list[LibraryModule]:
    """List the modules that have kernels for a GPU."""
    found = []
    with file.open("rb") as stream:
        for number, module in enumerate(fatbin.read_modules(stream), 1):
            image = best_image(module, capability)
            if image and (kernels := fatbin.kernel_names(stream, image)):
                found.append(LibraryModule(library, file, number, image, tuple(kernels)))
    return found


class BuiltWheel:
    """A wheel that archwright built for 12.x. Its libraries are unpacked into `folder`."""

    def __init__(self, path: Path, folder: Path) -> None:
        self.path, self._folder = path, folder
        self.manifest: Manifest = require_manifest(path, any_name=True)
        if self.manifest.made_by != "build" or not (self.manifest.recipe and self.manifest.lock):
            raise InputError(f"{path.name} was retargeted, not built, so its PTX was not kept")
        self.recipe: Recipe = self.manifest.recipe
        self.lock: Lock = self.manifest.lock
        self.release = self.recipe.folder or self.recipe.engine
        self.arch = parse_arch(self.manifest.arch)
        if self.arch.major != 12:
            raise InputError(f"{path.name} is for {self.arch}; only code for 12.x can be lowered")

    def is_compiled(self, library: str) -> bool:
        return self.manifest.binaries[library].origin == "compiled"

    def came_without_ptx(self, module: LibraryModule) -> bool:
        """Whether it is machine code that the official wheel had, and so cannot be lowered."""
        if self.is_compiled(module.library) or not (official := self.lock.official):
            return False
        if has_ptx(code := module.machine_code()):
            return False
        # Retargeting keeps the modules in their order.
        with (official_files(official) / module.library).open("rb") as stream:
            images = fatbin.read_modules(stream)[module.number - 1].images
            return any(fatbin.read_payload(stream, image) == code for image in images)

    def modules(self, library: str) -> list[LibraryModule]:
        file = self._folder / library
        with Wheel(self.path) as wheel:
            if library not in wheel.members or library not in self.manifest.binaries:
                raise InputError(f"{self.path.name} has no {library}")
            wheel.extract(library, file)
        return modules_of(library, file, self.arch.capability)

    def lower(
        self,
        modules: Sequence[LibraryModule],
        scheduler: Scheduler,
        edit: Callable[[LibraryModule, bytes], bytes] = lambda _, text: text,
    ) -> list[tuple[ModuleRecord, bytes]]:
        """Make a module for Hopper from each. One that fails is empty, and its record says why."""
        tools = self.lock.tools(host_cpu())
        compiler = next(pin for pin in tools.wheels if pin.name == "nvidia-cuda-nvcc")
        # A reused library's PTX may be later than our compiler's.
        pins = {True: compiler, False: tools.assembler or compiler}
        needed = {self.is_compiled(module.library) for module in modules}
        assemblers = {own: assembler_from(pins[own]) for own in needed}

        def lower_one(module: LibraryModule) -> tuple[ModuleRecord, bytes]:
            code = module.machine_code()
            record = ModuleRecord(name=str(module), machine_code=_hash(code))
            if (ptx := find_ptx(code)) is None:
                return record.model_copy(update={"failure": NO_PTX}), b""
            record = record.model_copy(update={"ptx": _hash(ptx)})
            try:
                lowered = lower_ptx(ptx := edit(module, ptx))
                source = Ptx(str(module), lambda: lowered.text, _options(code))
                assembler = assemblers[self.is_compiled(module.library)]
                assembled = assemble([source], HOPPER, assembler, scheduler)
            except FormatError as error:
                return record.model_copy(update={"failure": error.message}), b""
            except CommandError as error:
                return record.model_copy(update={"failure": refusal(ptx, error.output)}), b""
            if assembled.cached:
                scheduler.skip(source.name)
            (made,) = assembled.modules
            return record.model_copy(update={"lowered": _hash(made), "rules": lowered.rules}), made

        # The scheduler holds a job back for any longer one that was announced.
        sizes = {each: len(find_ptx(each.machine_code()) or b"") for each in modules}
        scheduler.expect({str(each): estimate(size) for each, size in sizes.items() if size})
        order = sorted(modules, key=lambda each: -sizes[each])
        made = dict(zip(order, scheduler.map(lower_one, order, scheduler.jobs), strict=True))
        return [made[each] for each in modules]


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _options(machine_code: bytes) -> tuple[str, ...]:
    """A cubin notes its ptxas options. Only the one that forbids fusing changes any number."""
    stream = io.BytesIO(machine_code)
    note = read_elf(stream, symbols=False).section(".note.nv.tkinfo")
    return ("--fmad=false",) if note and _UNFUSED.search(read_table(stream, note)) else ()
