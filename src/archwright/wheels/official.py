"""Gives an official wheel, which has no manifest, the recipe and lock of its release."""

from pathlib import Path

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from archwright.binary.wheel import Wheel, require_installable_name
from archwright.core import progress
from archwright.core.errors import InputError
from archwright.core.files import digest_of, sha256_file
from archwright.core.machine import Cpu
from archwright.core.models import Model, read_model
from archwright.gpu.arch import parse_arch
from archwright.gpu.target import own_gpu
from archwright.recipe import catalog
from archwright.recipe.loading import RecipeFile
from archwright.recipe.lock import Lock, write_lock
from archwright.recipe.manifest import Manifest, read_manifest
from archwright.recipe.model import Recipe
from archwright.recipe.requirements import published_requirements
from archwright.recipe.resolving import resolve_wheels
from archwright.store import cache
from archwright.store.index import Platform
from archwright.wheels.named import ENGINE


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


def has_runtime_set(info: WheelInfo) -> bool:
    return bool(info.recipe and info.lock and info.lock.runtime.conda)


def describe_wheel(wheel: Path, arch: str | None = None, *, any_wheel: bool = False) -> WheelInfo:
    """The wheel's manifest, or the like for an official wheel.

    For an official wheel, `arch` picks the recipe. The default is that of this machine's GPU, or
    else the first. The packages of a release without recipes are resolved now; with `any_wheel`,
    so are those of a wheel that its release's lock does not pin, such as a fork's.
    """
    require_installable_name(wheel)
    manifest = read_manifest(wheel)
    if manifest and has_runtime_set(manifest):
        return manifest
    package, version, _, tags = parse_wheel_filename(wheel.name)
    cpu: Cpu = "aarch64" if any(tag.platform.endswith("aarch64") for tag in tags) else "x86_64"
    folder = catalog.release_folder(str(version))
    if not manifest and folder and (files := _recipes_pinning(wheel, folder, cpu)):
        return official_of(_for_gpu(files, arch))
    if package == ENGINE and (any_wheel or not folder):
        files = [file.for_cpu(cpu) for file in catalog.recipes_of(catalog.releases()[0])]
        return _resolved(wheel, version, _for_gpu(files, manifest.arch if manifest else arch))
    if manifest:
        return manifest
    raise InputError(
        f"{wheel.name} has no manifest, and is not an official wheel that a lock pins",
        fix="Make a wheel with `archwright build` or `archwright retarget`.",
    )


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


def _for_gpu(files: list[RecipeFile], arch: str | None) -> RecipeFile:
    if arch:
        return catalog.choose(files, str(parse_arch(arch)))
    own = own_gpu()
    return min(files, key=lambda file: not own or file.recipe.target.capability != own.capability)


def _recipes_pinning(wheel: Path, folder: Path, cpu: Cpu) -> list[RecipeFile]:
    digest = sha256_file(wheel)
    files = [file.for_cpu(cpu) for file in catalog.recipes_in(folder)]
    pins = [file.lock().official if file.lock_path.exists() else None for file in files]
    return [file for file, pin in zip(files, pins, strict=True) if pin and pin.sha256 == digest]


def _resolved(wheel: Path, version: Version, nearest: RecipeFile) -> OfficialWheel:
    """The Python and GCC are those of `nearest`, whose pins stay wherever they can."""
    recipe, lock = nearest.recipe, nearest.lock()

    def resolve(entry: Path) -> None:
        with Wheel(wheel) as opened:
            requirements = published_requirements(opened.read(f"{opened.dist_info}/METADATA"))
        wanted = [*requirements, f"cuda-toolkit[{','.join(recipe.packages.cuda)}]"]
        platform = Platform(recipe.cpu, recipe.python, recipe.packages.runtime_glibc)
        with progress.step(f"Resolving the packages of vLLM {version}"):
            wanted += recipe.packages.runtime
            wheels = resolve_wheels(wanted, platform, {}, prefer=lock.runtime.wheels)
        if any(pin.name == "nvidia-cuda-runtime-cu12" for pin in wheels):
            raise InputError(f"vLLM {version} is built for CUDA 12, and archwright needs CUDA 13")
        runtime = lock.runtime.model_copy(update={"wheels": wheels})
        write_lock(lock.model_copy(update={"runtime": runtime}), entry / "lock.json")

    key = f"{version.public}-{digest_of([sha256_file(wheel), lock.digest])[:16]}"
    resolved = read_model(Lock, cache.ensure("recipes", key, resolve) / "lock.json")
    pins = resolved.runtime.wheels
    torch = next((pin.version for pin in pins if pin.name == "torch"), recipe.torch)
    return OfficialWheel(
        package=recipe.package,
        version=str(version),
        arch=recipe.arch,
        cpu=recipe.cpu,
        recipe=recipe.model_copy(update={"torch": torch, "engine": version.base_version}),
        lock=resolved,
    )
