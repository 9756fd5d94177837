"""Which wheel an image is made of."""

from pathlib import Path

from archwright.core.errors import InputError
from archwright.core.machine import parse_cpu
from archwright.gpu.arch import parse_arch
from archwright.recipe.catalog import find_recipe
from archwright.wheels.choose import choose_wheel
from archwright.wheels.release import Release, read_release


def choose_release(
    wheel: Path | None, arch: str | None, engine: str | None, cpu: str | None
) -> Release:
    """`wheel`, which must fit whatever else is given, or what `install` takes from `wheels/`."""
    if not wheel:
        recipe_file = find_recipe(arch, engine, cpu)
        try:
            wheel = choose_wheel(recipe_file)
        except InputError as error:
            recipe = recipe_file.recipe
            build = f"archwright build --arch {recipe.arch} --cpu {recipe.cpu}"
            fix = f"Make one with `{build}`, or name one with --wheel."
            raise InputError(error.message, fix=fix) from None
        return read_release(wheel)
    release = read_release(wheel)
    manifest = release.manifest
    if arch and parse_arch(arch).capability != release.arch.capability:
        raise InputError(f"{wheel.name} is for {release.arch}, not for {arch}")
    if cpu and parse_cpu(cpu) != manifest.cpu:
        raise InputError(f"{wheel.name} is for {manifest.cpu}, not for {cpu}")
    if engine:
        raise InputError("--engine chooses among the wheels in wheels/; leave it out with --wheel")
    return release
