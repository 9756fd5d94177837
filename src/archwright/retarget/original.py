"""The wheel that is being retargeted: what it is, and what archwright knows of its release."""

from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from archwright.binary import fatbin
from archwright.binary.elf import UnsupportedElfError, read_elf
from archwright.binary.reading import FormatError
from archwright.binary.wheel import Wheel, tag_text
from archwright.binary.wheel_writer import wheel_name
from archwright.core.errors import InputError
from archwright.core.files import sha256_file
from archwright.core.machine import Cpu, parse_cpu
from archwright.core.models import validate
from archwright.gpu.arch import Arch
from archwright.recipe import catalog
from archwright.recipe.loading import RecipeFile
from archwright.recipe.manifest import FILE_NAME
from archwright.store.pins import Pin


@dataclass(frozen=True)
class Original:
    wheel: Wheel
    pin: Pin
    tag: str
    cpu: Cpu
    binaries: dict[str, str]
    """The SHA-256 of each ELF file, by path in the wheel."""
    libraries: dict[str, Path]
    """Unpacked copies of those that hold GPU code."""
    release_folder: Path | None
    """The data of its release, if it is a release of the engine that has any."""
    recipe_file: RecipeFile | None
    """The recipe for the GPU, if this is the very wheel that its lock pins."""


def examine(wheel: Wheel, arch: Arch, folder: Path, recipe: RecipeFile | None = None) -> Original:
    """Unpacks the wheel's CUDA libraries under `folder`. `recipe` is a provisional one."""
    if f"{wheel.dist_info}/{FILE_NAME}" in wheel.members:
        raise InputError(
            f"archwright made {wheel.path.name}, so it has no PTX left to retarget",
            fix="Start from the official wheel.",
        )
    try:
        version = str(Version(wheel.version))
    except InvalidVersion:
        raise InputError(f"{wheel.path} has the invalid version {wheel.version!r}") from None
    binaries, libraries, cpus = _unpack(wheel, folder)
    if not libraries:
        raise InputError(f"{wheel.path.name} holds no library with GPU code")
    if len(cpus) > 1:
        raise InputError(f"{wheel.path.name} has libraries for {' and '.join(sorted(cpus))}")
    cpu = parse_cpu(cpus.pop())
    name, digest = canonicalize_name(wheel.name), sha256_file(wheel.path)
    recipes = catalog.recipes_of(version) if catalog.release_folder(version) else []
    recipes = recipes or ([recipe] if recipe else [])
    recipes = [file for file in recipes if canonicalize_name(file.recipe.package) == name]
    recipe_file = _pinning([file.for_cpu(cpu) for file in recipes], arch, digest)
    official = recipe_file and recipe_file.lock().official
    tags = parse_wheel_filename(official.file)[3] if official else wheel.install_tags
    if not tags:
        raise InputError(f"neither the name of {wheel.path} nor its WHEEL file has a tag")
    tag = tag_text(tags)
    described = {"name": name, "version": version, "file": wheel_name(name, version, tag)}
    pin = official or validate(Pin, {**described, "sha256": digest}, wheel.path)
    release_folder = recipes[0].release_folder if recipes else None
    return Original(wheel, pin, tag, cpu, binaries, libraries, release_folder, recipe_file)


def _unpack(wheel: Wheel, folder: Path) -> tuple[dict[str, str], dict[str, Path], set[str]]:
    binaries, libraries, cpus = {}, {}, set()
    for number, name in enumerate(filter(wheel.is_elf, sorted(wheel.members))):
        path = wheel.extract(name, folder / str(number))
        binaries[name] = sha256_file(path)
        try:
            with path.open("rb") as stream:
                elf = read_elf(stream, symbols=False)
        except UnsupportedElfError:
            elf = None
        except FormatError as error:
            raise FormatError(f"{name} in {wheel.path.name}: {error.message}") from None
        if elf and elf.section(fatbin.SECTION):
            libraries[name] = path
            cpus.add(elf.cpu)
        else:
            path.unlink()
    return binaries, libraries, cpus


def _pinning(recipes: list[RecipeFile], arch: Arch, digest: str) -> RecipeFile | None:
    """A lock's run-time set is known to suit only the wheel that the lock pins."""
    for file in recipes:
        if file.recipe.target == arch and file.lock_path.exists():
            official = file.lock().official
            if official and official.sha256 == digest:
                return file
    return None
