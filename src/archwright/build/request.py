"""Everything that decides the bytes of a wheel."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from archwright.build.selection import Selection, select_models
from archwright.core.errors import InputError
from archwright.core.files import digest_of, sha256_file
from archwright.core.machine import Cpu, host_cpu
from archwright.core.resources import data_folder
from archwright.recipe.loading import RecipeFile
from archwright.recipe.lock import Lock
from archwright.recipe.manifest import Patch
from archwright.recipe.model import Recipe


@dataclass(frozen=True)
class Request:
    recipe: Recipe
    lock: Lock
    patches: tuple[Patch, ...]
    release_folder: Path
    selection: Selection | None
    host: Cpu

    @property
    def label(self) -> str:
        return self.selection.label if self.selection else ""

    @property
    def version(self) -> str:
        return self.recipe.version(*filter(None, [self.label]))

    @property
    def defines(self) -> dict[str, str]:
        return self.selection.cmake_defines if self.selection else {}

    @property
    def digest(self) -> str:
        patches = [patch.sha256 for patch in self.patches]
        recipe = self.recipe.model_dump(mode="json")
        return digest_of(
            [recipe, self.lock.digest, patches, repr(self.selection), self.host, builder_digest()]
        )


def request_for(file: RecipeFile, models: Sequence[str] = (), host: Cpu | None = None) -> Request:
    recipe = file.recipe
    if recipe.planned_only:
        raise InputError(
            f"the recipe for {recipe.engine} is locked with a stand-in for torch {recipe.torch}, "
            "so it can be planned but not built",
            fix="Extend it in a recipe of your own that locks the real torch; see docs/recipes.md.",
        )
    selection = select_models(file.release_folder, models) if models else None
    return Request(
        recipe, file.lock(), file.patches(), file.release_folder, selection, host or host_cpu()
    )


def tree_digest(folder: Path, skip: Path | None = None) -> str:
    """Of the names and contents of the files under `folder`, but for those under `skip`."""
    files = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    kept = (path for path in files if not (skip and path.is_relative_to(skip)) and path.is_file())
    return digest_of({str(path.relative_to(folder)): sha256_file(path) for path in kept})


@cache
def builder_digest() -> str:
    """Of archwright's own code and CMake files, so that an upgrade reuses no stale result."""
    package = Path(__file__).parent.parent
    folders = (package / "build", package / "binary", data_folder("cmake"))
    return digest_of([tree_digest(folder) for folder in folders])
