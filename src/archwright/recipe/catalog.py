"""Finds and loads the recipes and data of a release, whether ours or the user's."""

import os
import re
from contextlib import suppress
from pathlib import Path

import platformdirs
from packaging.version import InvalidVersion, Version

from archwright.core.errors import InputError
from archwright.core.machine import parse_cpu
from archwright.core.models import M, read_model
from archwright.core.resources import data_folder
from archwright.gpu.arch import parse_arch
from archwright.gpu.target import choose_target
from archwright.recipe.loading import RecipeFile, load_recipe

CANARY = "canary"
RELEASE_FILE = "release.toml"


def user_recipes() -> Path:
    """`ARCHWRIGHT_RECIPES`, or a folder among the user's settings: one subfolder per release."""
    chosen = os.environ.get("ARCHWRIGHT_RECIPES", "").strip()
    return Path(chosen or platformdirs.user_config_path("archwright") / "recipes").expanduser()


def _folders(root: Path, holding: str = RELEASE_FILE) -> dict[Version, Path]:
    found = {}
    for file in root.glob(f"[0-9]*/{holding}"):
        with suppress(InvalidVersion):
            folder = root / file.relative_to(root).parts[0]
            found[Version(folder.name)] = folder
    return found


def _all_folders(holding: str) -> dict[Version, Path]:
    return _folders(user_recipes(), holding) | _folders(data_folder("recipes"), holding)


def releases() -> list[str]:
    """The engine releases that archwright ships recipes for, newest first."""
    shipped = _folders(data_folder("recipes"))
    return [shipped[version].name for version in sorted(shipped, reverse=True)]


def parse_release(engine: str) -> Version:
    """Parse `0.35.0`, `v0.35.0`, `vllm==0.35.0` or a wheel's version."""
    try:
        return Version(Version(re.sub(r"(?i)^\s*vllm\s*==", "", engine)).public)
    except InvalidVersion:
        raise InputError(
            f"{engine!r} is not a release", fix=f"Name one like 0.35.0, or `{CANARY}`."
        ) from None


def release_folder(engine: str, holding: str = RELEASE_FILE) -> Path | None:
    """The folder of this release that has the file `holding`: ours, or else the user's."""
    if engine.strip().lower() == CANARY:
        folder = data_folder("recipes") / CANARY
        return folder if (folder / holding).exists() else None
    try:
        return _all_folders(holding).get(parse_release(engine))
    except InputError:
        return None


def nearest_release_folder(engine: str, holding: str = RELEASE_FILE) -> Path:
    """Like `release_folder`, but falls back to the closest release that has the file.

    A new major version, such as 1.0.0, gets the newest release before it.
    """
    if folder := release_folder(engine, holding):
        return folder
    wanted, folders = parse_release(engine), _all_folders(holding)
    before = max((version for version in folders if version < wanted), default=None)
    after = min((version for version in folders if version > wanted), default=None)
    neighbours = [version for version in (before, after) if version]
    return folders[min(neighbours, key=lambda version: distance(version, wanted))]


def distance(version: Version, wanted: Version) -> tuple[bool, int]:
    """How far apart two releases are. All those of another major version are equally far."""
    same_major = version.major == wanted.major
    return not same_major, abs(version.minor - wanted.minor) if same_major else 0


def release_file(release: str | Path | None, name: str, *, inherit: bool = True) -> Path | None:
    """A data file of a release, such as `smoke.toml`: its own, or else the nearest release's.

    `release` is a version, or the folder that a recipe file belongs to. Only a folder that is named
    after a version inherits.
    """
    folder = release_folder(release, name) if isinstance(release, str) else release
    if folder and (folder / name).is_file():
        return folder / name
    version = release.name if isinstance(release, Path) else release
    if inherit and version and _all_folders(name):
        with suppress(InputError):
            return nearest_release_folder(version, name) / name
    return None


def read_release_data(
    model: type[M], release: str | Path | None, name: str, *, inherit: bool = True
) -> M | None:
    """The content of `release_file`; None if there is no such file."""
    file = release_file(release, name, inherit=inherit)
    return read_model(model, file) if file else None


def recipes_of(engine: str) -> list[RecipeFile]:
    if not (folder := release_folder(engine)):
        parse_release(engine)
        raise InputError(
            f"there are no recipes for {engine!r}, only for {', '.join(releases())}",
            fix=f"Start some with `archwright lock --engine {engine.strip()}`.",
        )
    return recipes_in(folder)


def recipes_in(folder: Path) -> list[RecipeFile]:
    found = [load_recipe(path) for path in folder.glob("[0-9]*.toml")]
    return sorted(found, key=lambda file: (file.recipe.target.capability, file.path), reverse=True)


def all_recipes() -> list[RecipeFile]:
    """Every recipe of the engine, once for each of its CPUs."""
    return [
        file.for_cpu(cpu)
        for engine in dict.fromkeys([*releases(), *map(str, _folders(user_recipes()))])
        for file in recipes_of(engine)
        for cpu in (file.recipe.cpu, *file.recipe.other_cpus)
    ]


def find_recipe(
    arch: str | None = None,
    engine: str | None = None,
    cpu: str | None = None,
    path: Path | None = None,
) -> RecipeFile:
    """Load the recipe at `path`, or find one for `engine` and `arch` (by default, this GPU)."""
    if path:
        found = load_recipe(path)
        if engine and engine.strip() != found.recipe.engine:
            raise InputError(f"{path} is a recipe for {found.recipe.engine}, not for {engine}")
        choose([found], arch or found.recipe.arch)
    else:
        found = choose(recipes_of(engine or releases()[0]), arch or own_arch())
    return found.for_cpu(parse_cpu(cpu)) if cpu else found


def own_arch() -> str:
    return str(choose_target(option="--arch").arch)


def choose(candidates: list[RecipeFile], text: str) -> RecipeFile:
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
            f"there is no recipe of {candidates[0].recipe.engine} for {wanted}, only for {known}"
        )
    return min(fitting, key=lambda file: file.recipe.target.suffix != "a")
