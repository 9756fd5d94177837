"""What an editable environment remembers, and which edits it can rebuild in place."""

from pathlib import Path, PurePosixPath

from archwright.builder.assemble import package_folder
from archwright.core.files import digest_of, sha256_file, write_atomically
from archwright.core.models import Model, read_model
from archwright.environment.layout import Runtime
from archwright.recipe.model import Recipe
from archwright.source.cmake_text import LISTS
from archwright.source.custom.trees import listed_files

_FILE = "archwright-editable.json"
_CODE = {".cu", ".cuh", ".cpp", ".cc", ".c", ".h", ".hpp", ".inl", ".inc"}


class State(Model):
    format: int = 1
    checkout: Path
    options: dict[str, list[str]]
    release_folder: Path
    defines: dict[str, str]
    setup: str = ""
    """`setup_digest` at the last whole build; empty until that has finished."""


def read_state(runtime: Runtime) -> State | None:
    path = runtime.folder / _FILE
    return read_model(State, path) if path.is_file() else None


def write_state(runtime: Runtime, state: State) -> None:
    write_atomically(runtime.folder / _FILE, state.model_dump_json(indent=1))


def is_code(recipe: Recipe, name: str) -> bool:
    """Whether a file is C++ or CUDA that the build may compile."""
    path = PurePosixPath(name)
    return path.suffix in _CODE and not path.is_relative_to(package_folder(recipe, Path()))


def names_in(checkout: Path) -> list[str]:
    return sorted(str(path.relative_to(checkout)) for path in listed_files(checkout))


def setup_digest(recipe: Recipe, checkout: Path) -> str:
    """Of the files that decide how the engine is built: CMake's, generators and requirements."""
    folders = {"cmake", "csrc", *(each.folder for each in recipe.externals.values() if each.folder)}
    if recipe.project.requirements:
        folders.add(PurePosixPath(recipe.project.requirements).parts[0])
    return digest_of(
        {
            name: sha256_file(checkout / name)
            for name in names_in(checkout)
            if name == LISTS or name.endswith(".cmake") or name.partition("/")[0] in folders
            if not is_code(recipe, name)
        }
    )
