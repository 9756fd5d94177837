"""Makes the lock of a recipe."""

import tarfile
from collections.abc import Sequence
from email.parser import BytesHeaderParser

from packaging.requirements import Requirement

from archwright.core import progress
from archwright.core.errors import InputError
from archwright.core.machine import CPUS, Cpu
from archwright.core.resources import data_folder
from archwright.recipe.lock import Host, Lock, Runtime, recipe_digest
from archwright.recipe.model import Recipe
from archwright.recipe.resolving import SUBDIRS, resolve_conda, resolve_wheels
from archwright.store import downloads, index
from archwright.store.index import Platform
from archwright.store.pins import Pin


def make_lock(recipe: Recipe) -> Lock:
    """Resolve every input anew, for a native build and for one from x86_64."""
    release = Requirement(f"{recipe.package}=={recipe.engine}")
    sdist = official = None
    if not recipe.folder:
        sdist = index.find(release, None)
        if any(external.mode == "release" for external in recipe.externals.values()):
            official = index.find(release, Platform(recipe.cpu, recipe.python))
    with progress.step(f"Locking torch and CUDA for {recipe.cpu}"):
        target = _resolve(recipe, _base(recipe), recipe.cpu, recipe.compiler.glibc)
    hosts = {}
    for host in (cpu for cpu in CPUS if cpu in (recipe.cpu, "x86_64")):
        with progress.step(f"Locking the toolchain that runs on {host}"):
            hosts[host] = _host(recipe, host)
    runtime = Runtime()
    if not recipe.planned_only:
        with progress.step("Locking the run-time set"):
            runtime = lock_runtime(recipe, _requirements(_metadata(recipe, sdist)), target)
    return Lock(
        recipe=recipe_digest(recipe),
        cpu=recipe.cpu,
        sdist=sdist,
        official=official,
        target=target,
        hosts=hosts,
        runtime=runtime,
    )


def lock_runtime(recipe: Recipe, requirements: Sequence[str], target: Sequence[Pin]) -> Runtime:
    """The run-time set, in which torch and CUDA are exactly those that the engine is built with."""
    packages = recipe.packages
    same = [f"{pin.name}=={pin.version}" for pin in target if pin.name.startswith("nvidia-")]
    wanted = [*requirements, *_base(recipe), *packages.runtime]
    conda = [f"python={recipe.python}", *packages.runtime_conda]
    if packages.runtime_compiler:
        conda += _compiler(recipe, recipe.cpu)
    return Runtime(
        conda=resolve_conda(conda, recipe.cpu, recipe.compiler.glibc),
        wheels=_resolve(recipe, wanted, recipe.cpu, packages.runtime_glibc, same),
    )


def _base(recipe: Recipe) -> list[str]:
    base = [f"torch=={recipe.packages.stand_in_torch or recipe.torch}"]
    if recipe.triton and not recipe.planned_only:
        base.append(f"triton=={recipe.triton}")
    return [*base, f"cuda-toolkit[{','.join(recipe.packages.cuda)}]=={recipe.cuda}"]


def _resolve(
    recipe: Recipe, wanted: Sequence[str], cpu: Cpu, glibc: str, constraints: Sequence[str] = ()
) -> tuple[Pin, ...]:
    indexes = dict(recipe.packages.indexes)
    if recipe.planned_only:
        indexes.pop("torch", None)
    return resolve_wheels(wanted, Platform(cpu, recipe.python, glibc), indexes, constraints)


def _compiler(recipe: Recipe, host: Cpu) -> list[str]:
    if host not in recipe.compiler.gcc:
        raise InputError(f"the recipe's compiler.gcc names no version for {host}")
    target = SUBDIRS[recipe.cpu]
    return [
        f"gxx_impl_{target}={recipe.compiler.gcc[host]}",
        f"sysroot_{target}={recipe.compiler.glibc}",
    ]


def _host(recipe: Recipe, host: Cpu) -> Host:
    glibc, assembler = recipe.compiler.glibc, recipe.packages.assembler
    platform = Platform(host, recipe.python, glibc)
    return Host(
        conda=resolve_conda([f"python={recipe.python}", *_compiler(recipe, host)], host, glibc),
        wheels=_resolve(recipe, [*_base(recipe), *recipe.packages.build], host, glibc),
        assembler=index.find(Requirement(assembler), platform) if assembler else None,
    )


def _metadata(recipe: Recipe, sdist: Pin | None) -> bytes:
    if sdist is None:
        return (data_folder("cmake") / str(recipe.folder) / "PKG-INFO").read_bytes()
    with tarfile.open(downloads.fetch(sdist)) as archive:
        for member in archive:
            if member.name.split("/")[1:] == ["PKG-INFO"] and (file := archive.extractfile(member)):
                return file.read()
    raise InputError(f"{sdist.file} has no PKG-INFO")


def _requirements(metadata: bytes) -> list[str]:
    """The requirements of the distribution without extras."""
    lines = BytesHeaderParser().parsebytes(metadata).get_all("Requires-Dist", [])
    return [line for line in lines if "extra ==" not in str(Requirement(line).marker)]
