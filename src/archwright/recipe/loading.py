"""Reads one recipe file, with those that it extends, and finds its patches and lock."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from archwright.core.errors import InputError
from archwright.core.machine import Cpu
from archwright.core.models import read_toml, validate
from archwright.core.resources import data_folder
from archwright.recipe.lock import LOCKED_KEYS, Lock, read_lock, recipe_digest
from archwright.recipe.model import Recipe
from archwright.recipe.patch import Patch, read_patch


@dataclass(frozen=True)
class RecipeFile:
    recipe: Recipe
    chain: tuple[Path, ...]
    """The recipe's own file, then each that it extends."""
    lock_owner: Path
    """The first file of the chain that sets a locked key; the lock lies beside it."""
    patch_files: tuple[Path, ...]

    @property
    def path(self) -> Path:
        return self.chain[0]

    @property
    def release_folder(self) -> Path:
        """The folder of the release's shared data: the nearest one with a `release.toml`."""
        return next((p for p in self.chain if p.name == "release.toml"), self.chain[-1]).parent

    @property
    def lock_path(self) -> Path:
        return self.lock_owner.with_name(f"{self.lock_owner.stem}.{self.recipe.cpu}.lock.json")

    def for_cpu(self, cpu: Cpu) -> "RecipeFile":
        return replace(self, recipe=self.recipe.model_copy(update={"cpu": cpu}))

    def lock(self) -> Lock:
        """The recipe's lock; a missing or stale one is an error."""
        fix = f"Run `archwright lock --recipe {self.path} --cpu {self.recipe.cpu}`."
        if not self.lock_path.exists():
            raise InputError(f"{self.recipe.name} has no lock at {self.lock_path}", fix=fix)
        lock = read_lock(self.lock_path)
        if lock.recipe != recipe_digest(self.recipe):
            raise InputError(
                f"the lock {self.lock_path} is stale: the recipe's pins have changed", fix=fix
            )
        return lock

    def patches(self) -> tuple[Patch, ...]:
        return tuple(read_patch(path) for path in self.patch_files)


def load_recipe(path: Path) -> RecipeFile:
    layers = _read_chain(path.resolve())
    merged: dict[str, Any] = {}
    patches: list[Path] = []
    for file, table in reversed(layers.items()):
        merged = _merge(merged, table)
        names = table.get("patches", [])
        if isinstance(names, list):
            patches += [found for name in names for found in _patch_files(str(name).strip(), file)]
    recipe = validate(Recipe, merged, path)
    # The resolved recipe goes into the wheel, so it names no folder of this machine.
    recipe = recipe.model_copy(update={"patches": tuple(patch.name for patch in patches)})
    owner = next(file for file, table in layers.items() if LOCKED_KEYS & table.keys())
    return RecipeFile(recipe, tuple(layers), owner, tuple(patches))


def _read_chain(path: Path) -> dict[Path, dict[str, Any]]:
    layers: dict[Path, dict[str, Any]] = {}
    while True:
        if path in layers:
            raise InputError(f"{path} extends itself, by way of {list(layers)[-1]}")
        layers[path] = read_toml(path)
        parent = layers[path].pop("extends", None)
        if parent is None:
            return layers
        name = str(parent).strip()
        places = [path.parent / name, data_folder("recipes") / name]
        places += [place.with_name(place.name + ".toml") for place in places]
        if not (found := next(filter(Path.is_file, places), None)):
            raise InputError(
                f"{path} extends {parent!r}, which is neither beside it nor one of ours",
                fix='Name a file, or a recipe from `archwright recipes` such as "0.35.0/12.1a".',
            )
        path = found.resolve()


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if nested else value
    return merged


def _patch_files(name: str, recipe: Path) -> list[Path]:
    for place in (recipe.parent / name, data_folder("patches") / name):
        if place.is_file():
            return [place]
        if found := sorted(place.glob("*.patch")):
            return found
    raise InputError(f"{recipe} names the patch {name!r}, which is neither beside it nor ours")
