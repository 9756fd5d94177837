"""Which wheel an image is made of."""

from pathlib import Path

from archwright.core.errors import InputError
from archwright.core.machine import parse_cpu
from archwright.gpu.arch import parse_arch
from archwright.publish.release import Release, read_release
from archwright.recipe.catalog import find_recipe


def choose_release(
    wheel: Path | None, arch: str | None, engine: str | None, cpu: str | None
) -> Release:
    """`wheel`, which must fit whatever else is given, or the recipe's wheel in `wheels/`."""
    if not wheel:
        return read_release(_built(arch, engine, cpu))
    release = read_release(wheel)
    manifest = release.manifest
    if arch and parse_arch(arch).capability != release.arch.capability:
        raise InputError(f"{wheel.name} is for {release.arch}, not for {arch}")
    if cpu and parse_cpu(cpu) != manifest.cpu:
        raise InputError(f"{wheel.name} is for {manifest.cpu}, not for {cpu}")
    if engine:
        raise InputError("--engine chooses among the wheels in wheels/; leave it out with --wheel")
    return release


def _built(arch: str | None, engine: str | None, cpu: str | None) -> Path:
    recipe = find_recipe(arch, engine, cpu).recipe
    pattern = f"{recipe.package.replace('-', '_')}-{recipe.version()}-*_{recipe.cpu}.whl"
    found = sorted(Path("wheels").glob(pattern))
    if len(found) > 1:
        raise InputError(f"wheels/ has {len(found)} of {pattern}", fix="Name one with --wheel.")
    if not found:
        given = {"--arch": recipe.arch, "--engine": engine, "--cpu": cpu}
        options = " ".join(f"{name} {text.strip()}" for name, text in given.items() if text)
        raise InputError(
            f"there is no wheels/{pattern}",
            fix=f"Run `archwright build {options}`, or name a wheel with --wheel.",
        )
    return found[0]
