"""Chooses the packages for a wheel that no lock pins: another release, a nightly or a fork."""

from contextlib import suppress
from pathlib import Path

from archwright.binary.wheel import Wheel
from archwright.core import progress
from archwright.core.errors import InputError
from archwright.core.machine import Cpu
from archwright.environment.layout import locked
from archwright.recipe.catalog import recipes_of, releases
from archwright.recipe.requirements import published_requirements
from archwright.recipe.resolving import resolve_wheels
from archwright.store.index import Platform
from archwright.wheels.official import OfficialWheel, WheelInfo, describe_wheel


def locked_for(wheel: Path, version: str, cpu: Cpu) -> WheelInfo:
    """The wheel's own lock if it has one. Otherwise its requirements are resolved now, beside the
    Python and GCC of our newest release, whose pins stay wherever they can."""
    with Wheel(wheel) as opened:
        requirements = published_requirements(opened.read(f"{opened.dist_info}/METADATA"))
    with suppress(InputError):
        locked(info := describe_wheel(wheel))
        return info
    file = next(file for file in recipes_of(releases()[0]) if file.recipe.cpu == cpu)
    recipe, lock = file.recipe, file.lock()
    toolkit = f"cuda-toolkit[{','.join(recipe.packages.cuda)}]"
    platform = Platform(cpu, recipe.python, recipe.packages.runtime_glibc)
    with progress.step(f"Resolving the packages of vLLM {version}"):
        wanted = [*requirements, toolkit, *recipe.packages.runtime]
        wheels = resolve_wheels(wanted, platform, {}, prefer=lock.runtime.wheels)
    if any(pin.name == "nvidia-cuda-runtime-cu12" for pin in wheels):
        raise InputError(f"vLLM {version} is built for CUDA 12, and only CUDA 13 can be rehearsed")
    torch = next((pin.version for pin in wheels if pin.name == "torch"), recipe.torch)
    return OfficialWheel(
        package=recipe.package,
        version=version,
        arch=recipe.arch,
        cpu=cpu,
        recipe=recipe.model_copy(update={"torch": torch}),
        lock=lock.model_copy(
            update={"runtime": lock.runtime.model_copy(update={"wheels": wheels})}
        ),
    )
