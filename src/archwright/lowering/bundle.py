"""A folder of libraries that load on this CPU, and hold a wheel's lowered kernels and no others."""

import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from archwright.binary import fatbin, fatbin_writer
from archwright.core import progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.files import link_or_copy, sha256_file, write_atomically
from archwright.core.machine import Cpu, host_cpu
from archwright.core.models import Model, read_model
from archwright.core.scheduler import Scheduler
from archwright.lowering.host_code import counterparts, with_host_names
from archwright.lowering.modules import NO_PTX, BuiltWheel, ModuleRecord, modules_of
from archwright.recipe.catalog import find_recipe
from archwright.source.prepare import official_files
from archwright.store.pins import Sha256

FILE_NAME = "lowered.json"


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
    libraries: dict[str, Sha256]
    modules: tuple[ModuleRecord, ...]
    kernels: tuple[str, ...]
    """The mangled names under which the lowered kernels are launched."""


def make_bundle(
    wheel: BuiltWheel, wanted: Mapping[str, Sequence[str]], folder: Path, scheduler: Scheduler
) -> Bundle:
    """Fill `folder`. `wanted` gives, by library, patterns for the kernels to lower.

    A wheel for another CPU borrows the host code of the release's official wheel for this one.
    """
    official = None
    if wheel.manifest.cpu != host_cpu():
        release = find_recipe(wheel.manifest.arch, wheel.release, host_cpu())
        if not (official := release.lock().official):
            raise InputError(f"{wheel.path.name} is for another CPU, and has no official wheel")
    records: list[ModuleRecord] = []
    kernels: list[str] = []
    with tempfile.TemporaryDirectory() as scratch:
        for library, patterns in wanted.items():
            everything, pattern = wheel.modules(library), re.compile("|".join(patterns))
            chosen = [each for each in everything if any(map(pattern.search, each.kernels))]
            if not chosen:
                raise InputError(f"{wheel.path.name} has none of the kernels to test in {library}")
            source, pairs = chosen[0].file, {each: each for each in chosen}
            if official:
                source = official_files(official) / library
                pairs = counterparts(chosen, modules_of(library, source, wheel.arch.capability))
            with progress.step(f"Lowering {len(chosen)} modules of {library}"):
                made = wheel.lower(chosen, scheduler, partial(with_host_names, pairs))
            records += [record for record, _ in made]
            _require_lowered(records, wheel)
            kernels += [name for each in pairs.values() for name in each.kernels]
            contents = {pairs[m].number: code for m, (_, code) in zip(chosen, made, strict=True)}
            _write_library(source, contents, Path(scratch, library))
        bundle = Bundle(
            recipe=wheel.recipe.name,
            engine=wheel.release,
            arch=wheel.manifest.arch,
            wheel=wheel.path.name,
            wheel_sha256=sha256_file(wheel.path),
            cpu=host_cpu(),
            host_code=official.file if official else wheel.path.name,
            libraries={library: sha256_file(Path(scratch, library)) for library in wanted},
            modules=tuple(records),
            kernels=tuple(kernels),
        )
        shutil.copytree(scratch, folder, dirs_exist_ok=True)
    write_atomically(folder / FILE_NAME, bundle.model_dump_json(indent=1, exclude_none=True))
    return bundle


def _require_lowered(records: Sequence[ModuleRecord], wheel: BuiltWheel) -> None:
    if failed := [record for record in records if record.failure]:
        fix = f"`archwright verify {wheel.path}` compiles it again, and keeps the PTX."
        raise ArchwrightError(
            "\n".join(f"{record.name}: {record.failure}" for record in failed),
            fix=fix if any(record.failure == NO_PTX for record in failed) else None,
        )


def _write_library(source: Path, contents: Mapping[int, bytes], destination: Path) -> None:
    """Every other module is emptied, so a kernel that was not lowered fails to launch."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, destination)
    with destination.open("r+b") as stream:
        old, empty = fatbin.read_modules(stream), fatbin_writer.module_of(stream, ())
        new = [contents.get(number, empty) for number in range(1, len(old) + 1)]
        fatbin_writer.replace_modules(stream, old, new)


def open_bundle(folder: Path, site: Path) -> Bundle:
    """Check the bundle in `folder`, and lay its libraries out in `site` for Python to import."""
    if not (folder / FILE_NAME).is_file():
        raise InputError(
            f"{folder} has no {FILE_NAME}",
            fix="Make it with `archwright smoke --as GPU --prepare`.",
        )
    bundle = read_model(Bundle, folder / FILE_NAME)
    if bundle.cpu != host_cpu():
        raise InputError(f"{folder} was prepared on {bundle.cpu}, and this is {host_cpu()}")
    for library, digest in bundle.libraries.items():
        file = folder / library
        if not re.fullmatch(r"(\w+/)+[\w.]+\.so", library):
            raise InputError(f"{folder / FILE_NAME} names {library!r}, which is not a library")
        if not file.is_file() or sha256_file(file) != digest:
            raise InputError(f"{file} is missing or has changed", fix="Prepare the folder again.")
        (site / library).parent.mkdir(parents=True, exist_ok=True)
        link_or_copy(file, site / library)
        # Without these, Python would prefer an engine that is installed.
        for package in Path(library).parents[:-1]:
            (site / package / "__init__.py").touch()
    return bundle
