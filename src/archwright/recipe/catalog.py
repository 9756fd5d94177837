"""The recipes that ship with archwright, and which of them a user means."""

from pathlib import Path

from packaging.version import InvalidVersion, Version

from archwright.core.errors import InputError
from archwright.core.machine import parse_cpu
from archwright.core.resources import data_folder
from archwright.gpu.arch import parse_arch
from archwright.gpu.detect import detect_gpus
from archwright.recipe.loading import RecipeFile, load_recipe

CANARY = "canary"


def releases() -> list[str]:
    """The engine releases that have recipes, newest first."""
    folders = [path.parent.name for path in data_folder("recipes").glob("[0-9]*/release.toml")]
    return sorted(folders, key=Version, reverse=True)


def release_folder(engine: str) -> Path | None:
    """The data of a release, given as `0.35.0`, `v0.35.0`, a wheel's version, or `canary`."""
    name = engine.strip().lower()
    try:
        wanted = Version(Version(name).public)
        name = next((known for known in releases() if Version(known) == wanted), "")
    except InvalidVersion:
        name = name if name == CANARY else ""
    return data_folder("recipes") / name if name else None


def recipes_of(engine: str) -> list[RecipeFile]:
    if not (folder := release_folder(engine)):
        raise InputError(
            f"there are no recipes for the release {engine!r}; there are for {', '.join(releases())}",
            fix=f"Start some with `archwright lock --engine {engine.strip()}`.",
        )
    found = [load_recipe(path) for path in folder.glob("[0-9]*.toml")]
    return sorted(found, key=lambda file: (file.recipe.target.capability, file.path), reverse=True)


def all_recipes() -> list[RecipeFile]:
    """Every recipe of the engine, once for each of its CPUs."""
    return [
        file.for_cpu(cpu)
        for engine in releases()
        for file in recipes_of(engine)
        for cpu in (file.recipe.cpu, *file.recipe.other_cpus)
    ]


def find_recipe(
    arch: str | None = None,
    engine: str | None = None,
    cpu: str | None = None,
    path: Path | None = None,
) -> RecipeFile:
    """The recipe in `path`, or ours for `arch` (default: this machine's GPU) and `engine`."""
    if path:
        found = load_recipe(path)
        if engine and engine.strip() != found.recipe.engine:
            raise InputError(f"{path} is a recipe for {found.recipe.engine}, not for {engine}")
        _choose([found], arch or found.recipe.arch)
    else:
        found = _choose(recipes_of(engine or releases()[0]), arch or _own_arch())
    return found.for_cpu(parse_cpu(cpu)) if cpu else found


def _own_arch() -> str:
    if gpus := detect_gpus():
        return "{}.{}".format(*gpus[0].capability)
    raise InputError(
        "this machine has no NVIDIA GPU to take the architecture from",
        fix="Name one, such as `--arch 12.1a` for DGX Spark.",
    )


def _choose(candidates: list[RecipeFile], text: str) -> RecipeFile:
    wanted = parse_arch(text)
    fitting = [
        file
        for file in candidates
        if file.recipe.target.capability == wanted.capability
        and wanted.suffix in ("", file.recipe.target.suffix)
    ]
    if not fitting:
        known = ", ".join(file.recipe.arch for file in candidates)
        raise InputError(
            f"there is no recipe of {candidates[0].recipe.engine} for {wanted}; there is for {known}"
        )
    return min(fitting, key=lambda file: file.recipe.target.suffix != "a")
