"""Makes the lock of a recipe."""

import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from packaging.requirements import Requirement

from archwright.core import progress
from archwright.core.errors import InputError
from archwright.core.machine import CPUS, Cpu
from archwright.core.resources import data_folder
from archwright.recipe.catalog import recipes_of, releases
from archwright.recipe.loading import RecipeFile
from archwright.recipe.lock import Host, Lock, RuntimeSet, read_lock, recipe_digest, write_lock
from archwright.recipe.model import Recipe
from archwright.recipe.requirements import for_torch, published_requirements
from archwright.recipe.resolving import SUBDIRS, resolve_conda, resolve_wheels
from archwright.store import downloads, index
from archwright.store.index import Platform
from archwright.store.pins import Pin

LockState = Literal["current", "written", "stale", "missing"]


def lock_all(
    files: Sequence[RecipeFile], *, upgrade: bool = False, write: bool = True
) -> dict[Path, LockState]:
    """Bring the locks of `files` up to date; without `write`, only say which are not."""
    states: dict[Path, LockState] = {}
    for path, file in {file.lock_path: file for file in files}.items():
        states[path] = "stale" if write and upgrade else _state(file)
        if write and states[path] != "current":
            write_lock(make_lock(file.recipe, upgrade=upgrade), path)
            states[path] = "written"
    return states


def _state(file: RecipeFile) -> LockState:
    if not file.lock_path.exists():
        return "missing"
    return "current" if read_lock(file.lock_path).recipe == recipe_digest(file.recipe) else "stale"


def make_lock(
    recipe: Recipe, requirements: tuple[str, ...] | None = None, *, upgrade: bool = False
) -> Lock:
    """Resolve the inputs of a native build and of one from x86_64.

    `requirements` replace those that the release published. Without `upgrade`, the toolchain is
    that of a shipped recipe that asks for the same one, so that compiled files carry over.
    """
    release = Requirement(f"{recipe.package}=={recipe.engine}")
    sdist = official = None
    if not recipe.folder:
        sdist = index.find(release, None)
        if any(external.mode == "release" for external in recipe.externals.values()):
            official = index.find(release, Platform(recipe.cpu, recipe.python))
    known = None if upgrade else _lock_with_same_toolchain(recipe)
    with progress.step(f"Locking torch and CUDA for {recipe.cpu}"):
        glibc = recipe.compiler.glibc
        target = known.target if known else _resolve(recipe, _base(recipe), recipe.cpu, glibc)
    hosts = {}
    for host in (cpu for cpu in CPUS if cpu in (recipe.cpu, "x86_64")):
        with progress.step(f"Locking the toolchain that runs on {host}"):
            tools = known.hosts[host] if known else _host(recipe, host)
            hosts[host] = tools.model_copy(update={"assembler": _assembler(recipe, host)})
    runtime, changed = RuntimeSet(), None
    if not recipe.planned_only:
        with progress.step("Locking the run-time set"):
            published = published_requirements(_metadata(recipe, sdist))
            changed = requirements or for_torch(published, recipe.torch)
            runtime = lock_runtime(recipe, changed or published, target)
    return Lock(
        recipe=recipe_digest(recipe),
        cpu=recipe.cpu,
        sdist=sdist,
        official=official,
        target=target,
        hosts=hosts,
        runtime=runtime,
        requirements=changed,
    )


def lock_runtime(
    recipe: Recipe,
    requirements: Sequence[str],
    target: Sequence[Pin],
    prefer: RuntimeSet | None = None,
) -> RuntimeSet:
    """The run-time set, in which torch and CUDA are exactly those that the engine is built with.

    What `prefer` pins stays, unless the requirements rule it out.
    """
    packages = recipe.packages
    same = [f"{pin.name}=={pin.version}" for pin in target if pin.name.startswith("nvidia-")]
    wanted = [*requirements, *_base(recipe), *packages.runtime]
    platform = Platform(recipe.cpu, recipe.python, packages.runtime_glibc)
    wheels = resolve_wheels(
        wanted, platform, packages.indexes, same, prefer.wheels if prefer else ()
    )
    if prefer:
        return RuntimeSet(conda=prefer.conda, wheels=wheels)
    conda = [f"python={recipe.python}", *packages.runtime_conda]
    if packages.runtime_compiler:
        conda += _compiler(recipe, recipe.cpu)
    return RuntimeSet(conda=resolve_conda(conda, recipe.cpu, recipe.compiler.glibc), wheels=wheels)


def _base(recipe: Recipe) -> list[str]:
    base = [f"torch=={recipe.packages.stand_in_torch or recipe.torch}"]
    if recipe.triton and not recipe.planned_only:
        base.append(f"triton=={recipe.triton}")
    return [*base, f"cuda-toolkit[{','.join(recipe.packages.cuda)}]=={recipe.cuda}"]


def _resolve(recipe: Recipe, wanted: Sequence[str], cpu: Cpu, glibc: str) -> tuple[Pin, ...]:
    indexes = dict(recipe.packages.indexes)
    if recipe.planned_only:
        indexes.pop("torch", None)
    return resolve_wheels(wanted, Platform(cpu, recipe.python, glibc), indexes)


def _compiler(recipe: Recipe, host: Cpu) -> list[str]:
    if host not in recipe.compiler.gcc:
        raise InputError(f"the recipe's compiler.gcc names no version for {host}")
    target = SUBDIRS[recipe.cpu]
    return [
        f"gxx_impl_{target}={recipe.compiler.gcc[host]}",
        f"sysroot_{target}={recipe.compiler.glibc}",
    ]


def _host(recipe: Recipe, host: Cpu) -> Host:
    glibc = recipe.compiler.glibc
    return Host(
        conda=resolve_conda([f"python={recipe.python}", *_compiler(recipe, host)], host, glibc),
        wheels=_resolve(recipe, [*_base(recipe), *recipe.packages.build], host, glibc),
    )


def _assembler(recipe: Recipe, host: Cpu) -> Pin | None:
    wanted = recipe.packages.assembler
    platform = Platform(host, recipe.python, recipe.compiler.glibc)
    return index.find(Requirement(wanted), platform) if wanted else None


def _toolchain_of(recipe: Recipe) -> tuple[object, ...]:
    """All that a recipe says of its toolchain. As requirements, 13.0.3 and 13.0.3.0 are equal."""
    wheels = [Requirement(text) for text in (*_base(recipe), *recipe.packages.build)]
    return recipe.cpu, recipe.python, recipe.compiler, recipe.packages.indexes, wheels


def _lock_with_same_toolchain(recipe: Recipe) -> Lock | None:
    for file in (file for release in releases() for file in recipes_of(release)):
        if recipe.cpu in (file.recipe.cpu, *file.recipe.other_cpus):
            other = file.for_cpu(recipe.cpu)
            if _toolchain_of(other.recipe) == _toolchain_of(recipe) and _state(other) == "current":
                return other.lock()
    return None


def _metadata(recipe: Recipe, sdist: Pin | None) -> bytes:
    if sdist is None:
        return (data_folder("cmake") / str(recipe.folder) / "PKG-INFO").read_bytes()
    with tarfile.open(downloads.fetch(sdist)) as archive:
        for member in archive:
            if member.name.split("/")[1:] == ["PKG-INFO"] and (file := archive.extractfile(member)):
                return file.read()
    raise InputError(f"{sdist.file} has no PKG-INFO")
