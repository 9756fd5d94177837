"""Gives an official wheel, which has no manifest, the recipe and lock of its release."""

from contextlib import suppress
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion

from archwright.binary.wheel import require_installable_name
from archwright.core.errors import InputError
from archwright.core.files import sha256_file
from archwright.core.machine import Cpu
from archwright.core.models import Model
from archwright.gpu.arch import parse_arch
from archwright.gpu.detect import detect_gpus
from archwright.recipe import catalog
from archwright.recipe.loading import RecipeFile
from archwright.recipe.lock import Lock
from archwright.recipe.manifest import Manifest, read_manifest
from archwright.recipe.model import Recipe


class OfficialWheel(Model):
    """Takes the place of a manifest. The environment keeps a copy."""

    format: int = 1
    package: str
    version: str
    arch: str
    """The wheel has code for many GPUs. Kernels are compiled ahead for this one."""
    cpu: Cpu
    recipe: Recipe
    lock: Lock
    models: tuple[str, ...] = ()


WheelInfo = Manifest | OfficialWheel


def describe_wheel(wheel: Path, arch: str | None = None) -> WheelInfo:
    """The wheel's manifest, or the like for an official wheel that one of our locks pins.

    For an official wheel, `arch` picks the recipe. The default is that of this machine's GPU, or
    else the first.
    """
    require_installable_name(wheel)
    if manifest := read_manifest(wheel):
        return manifest
    if not (files := _recipes_pinning(wheel)):
        raise InputError(
            f"{wheel.name} has no manifest, and is not an official wheel that a lock pins",
            fix="Make a wheel with `archwright build` or `archwright retarget`.",
        )
    if arch:
        file = catalog.choose(files, str(parse_arch(arch)))
    else:
        own = [gpu.capability for gpu in detect_gpus()[:1]]
        file = min(files, key=lambda file: file.recipe.target.capability not in own)
    return official_of(file)


def official_of(file: RecipeFile) -> OfficialWheel:
    recipe = file.recipe
    return OfficialWheel(
        package=recipe.package,
        version=recipe.engine,
        arch=recipe.arch,
        cpu=recipe.cpu,
        recipe=recipe,
        lock=file.lock(),
    )


def _recipes_pinning(wheel: Path) -> list[RecipeFile]:
    with suppress(InvalidWheelFilename, InvalidVersion):
        _, version, _, tags = parse_wheel_filename(wheel.name)
        cpu: Cpu = "aarch64" if any(t.platform.endswith("aarch64") for t in tags) else "x86_64"
        if folder := catalog.release_folder(str(version)):
            digest = sha256_file(wheel)
            files = [file.for_cpu(cpu) for file in catalog.recipes_in(folder)]
            pins = [file.lock().official if file.lock_path.exists() else None for file in files]
            return [f for f, pin in zip(files, pins, strict=True) if pin and pin.sha256 == digest]
    return []
