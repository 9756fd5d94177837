"""A wheel's files, with libraries that load on this CPU and hold only its lowered kernels."""

import shutil
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from archwright.binary import fatbin, fatbin_writer
from archwright.binary.wheel import Wheel
from archwright.core import progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.files import remove, sha256_file, tree_digest, write_atomically
from archwright.core.machine import Cpu, host_cpu
from archwright.core.models import Model, read_model
from archwright.core.scheduler import Scheduler
from archwright.lowering.host_code import counterparts, with_host_names
from archwright.lowering.modules import NO_PTX, BuiltWheel, ModuleRecord, modules_of
from archwright.store.pins import Sha256

FILE_NAME = "lowered.json"
PACKAGES = "packages"


class Bundle(Model):
    format: int = 1
    recipe: str
    engine: str
    arch: str
    wheel: str
    wheel_sha256: Sha256
    cpu: Cpu
    host_code: str
    """The wheel that the libraries' host code comes from."""
    files: Sha256
    """The digest of the folder `packages`."""
    modules: tuple[ModuleRecord, ...]
    kernels: tuple[str, ...]
    """The mangled names under which the lowered kernels are launched."""


def make_bundle(wheel: BuiltWheel, host: Path, folder: Path, scheduler: Scheduler) -> Bundle:
    """Fill `folder`. The host code is that of the wheel `host`, which may be the same one."""
    records: list[ModuleRecord] = []
    kernels: list[str] = []
    with tempfile.TemporaryDirectory() as name:
        _unpack(wheel, host, scratch := Path(name))
        for library in wheel.manifest.binaries:
            ours = wheel.modules(library)
            lost = [each for each in ours if wheel.came_without_ptx(each)]
            records += [record for record, _ in wheel.lower(lost, scheduler)]
            contents = {}
            if ours := [each for each in ours if each not in lost]:
                pairs = {each: each for each in ours}
                if host != wheel.path:
                    theirs = modules_of(library, scratch / library, wheel.arch.capability)
                    pairs = counterparts(ours, theirs)
                with progress.step(f"Lowering {len(ours)} modules of {library}"):
                    made = wheel.lower(ours, scheduler, partial(with_host_names, pairs))
                _require_lowered([record for record, _ in made], wheel)
                records += [record for record, _ in made]
                kernels += [name for each in pairs.values() for name in each.kernels]
                contents = {pairs[m].number: code for m, (_, code) in zip(ours, made, strict=True)}
            _replace_modules(scratch / library, contents)
        bundle = Bundle(
            recipe=wheel.recipe.name,
            engine=wheel.release,
            arch=wheel.manifest.arch,
            wheel=wheel.path.name,
            wheel_sha256=sha256_file(wheel.path),
            cpu=host_cpu(),
            host_code=host.name,
            files=tree_digest(scratch),
            modules=tuple(records),
            kernels=tuple(kernels),
        )
        remove(folder / PACKAGES)
        shutil.copytree(scratch, folder / PACKAGES)
    write_atomically(folder / FILE_NAME, bundle.model_dump_json(indent=1, exclude_none=True))
    return bundle


def _unpack(wheel: BuiltWheel, host: Path, folder: Path) -> None:
    with Wheel(wheel.path) as ours, Wheel(host) as theirs:
        for name in ours.members:
            source = theirs if name in wheel.manifest.binaries else ours
            if name not in source.members:
                raise InputError(f"{host.name} has no {name}, so it cannot supply the host code")
            source.extract(name, folder / name)


def _require_lowered(records: list[ModuleRecord], wheel: BuiltWheel) -> None:
    if failed := [record for record in records if record.failure]:
        fix = f"`archwright verify {wheel.path}` compiles it again, and keeps the PTX."
        raise ArchwrightError(
            "\n".join(f"{record.name}: {record.failure}" for record in failed),
            fix=fix if any(record.failure == NO_PTX for record in failed) else None,
        )


def _replace_modules(library: Path, contents: Mapping[int, bytes]) -> None:
    """Every other module is emptied, so a kernel that was not lowered fails to launch."""
    with library.open("r+b") as stream:
        old, empty = fatbin.read_modules(stream), fatbin_writer.module_of(stream, ())
        new = [contents.get(number, empty) for number in range(1, len(old) + 1)]
        fatbin_writer.replace_modules(stream, old, new)


def read_bundle(folder: Path) -> Bundle:
    if not (folder / FILE_NAME).is_file():
        raise InputError(
            f"{folder} has no {FILE_NAME}",
            fix="Make it with `archwright smoke --as GPU --prepare`.",
        )
    bundle = read_model(Bundle, folder / FILE_NAME)
    if bundle.cpu != host_cpu():
        raise InputError(f"{folder} was prepared on {bundle.cpu}, and this is {host_cpu()}")
    if tree_digest(folder / PACKAGES) != bundle.files:
        raise InputError(
            f"files in {folder / PACKAGES} are missing or have changed",
            fix="Prepare the folder again.",
        )
    return bundle
