"""Fits a recipe to another source, from what that source and its official wheel hold."""

import mmap
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from archwright.core import progress
from archwright.core.errors import InputError
from archwright.core.text import listed
from archwright.recipe.model import External, Project, Recipe
from archwright.recipe.requirements import name_of
from archwright.recipe.resolving import resolve_wheels
from archwright.source.cmake_text import LISTS, commands_of, targets_of
from archwright.source.custom.external_pins import new_external_files
from archwright.source.prepare import official_files
from archwright.store.index import Platform
from archwright.store.pins import Pin

_PACKAGED_CUTLASS = {
    f"cutlass/{part}": f"site/cutlass_library/source/{part}"
    for part in ("examples", "include", "tools")
}
"""The headers of NVIDIA's `nvidia-cutlass` package, for a wheel that has none of its own."""


def with_torch(recipe: Recipe, requirements: Sequence[str]) -> Recipe:
    """`recipe` with the torch that is required, and the triton and CUDA that this torch needs."""
    torch = [line for line in requirements if name_of(line) == "torch"]
    pins = resolve_wheels(torch, Platform(recipe.cpu, recipe.python), {})
    found = {pin.name: pin.version for pin in pins}
    if not found.get("cuda-toolkit", "").startswith("13.") or "triton" not in found:
        raise InputError(
            f"the index's {' '.join(torch) or 'torch'} is not built on CUDA 13's packages",
            fix="Write a recipe that takes torch from another index; see docs/recipes.md.",
        )
    versions = {"torch": found["torch"], "triton": found["triton"], "cuda": found["cuda-toolkit"]}
    return recipe.model_copy(update=versions)


def with_wheel(recipe: Recipe, source: Path, wheel: Pin) -> Recipe:
    """`recipe` with the targets, externals, headers and operators of `source` and its wheel."""
    official = official_files(wheel)
    paths = (path for path in (official / recipe.package).rglob("*") if path.is_file())
    shipped = sorted(str(path.relative_to(official)) for path in paths)
    named, suffix = _own_words(recipe, source), ".abi3.so"
    own = {
        name: path
        for path in shipped
        if (name := path.removeprefix(f"{recipe.package}/").removesuffix(suffix)) in named
        and path.endswith(suffix)
    }
    if not own:
        raise InputError(f"{wheel.file} has none of the extensions that this source defines")
    built = [name for name in shipped if name not in own.values() and not (source / name).exists()]
    externals = _externals(recipe, source, official, built)
    reused = [path for each in externals.values() if each.mode != "omit" for path in each.files]
    libraries = [*own.values(), *(n for n in built if n.endswith(".abi3.so") and _under(n, reused))]
    project = recipe.project.model_copy(
        update={
            "targets": tuple(own),
            "extensions": tuple(n.removesuffix(".abi3.so").replace("/", ".") for n in libraries),
            "operators": _operators(recipe.project, [official / name for name in libraries]),
            "borrow": _borrow(recipe.project, official),
        }
    )
    settings = source / recipe.package / "envs.py"
    read = settings.read_text(errors="replace") if settings.is_file() else ""
    environment = {
        name: value
        for name, value in recipe.environment.items()
        if name in read or not name.startswith("VLLM_")
    }
    changes = {"project": project, "externals": externals, "environment": environment}
    return recipe.model_copy(update=changes)


def with_new_targets(recipe: Recipe, release: Path, source: Path) -> Recipe:
    """`recipe`, also building the extensions that `source` has added for NVIDIA's GPUs."""
    ours = recipe.project.targets
    known = {*targets_of(release / LISTS, ours), *recipe.targets}
    added = [
        name
        for name in targets_of(source / LISTS, ours)
        if name not in known and not re.search("rocm|hip|cpu|xpu", name, re.I)
    ]
    if not added:
        return recipe
    progress.note(f"your source adds {listed(added)}, which will be built too")
    project = recipe.project.model_copy(update={"targets": (*recipe.project.targets, *added)})
    return recipe.model_copy(update={"project": project})


def describe_external(source: Path, cmake: str) -> External:
    """An external that the recipe lacks, as its CMake file describes it."""
    variable = re.search(r"ENV\{(\w+_SRC_DIR)\}", (source / cmake).read_text(errors="replace"))
    targets = tuple(targets_of(source / cmake))
    return External(cmake=cmake, variable=variable[1] if variable else None, targets=targets)


def _own_words(recipe: Recipe, source: Path) -> set[str]:
    """Every argument in the engine's CMake files, but for those of its external projects."""
    external = {each.cmake for each in recipe.externals.values()}
    external |= {*new_external_files(recipe, source).values()}
    files = (*source.rglob(LISTS), *source.rglob("*.cmake"))
    own = (file for file in files if str(file.relative_to(source)) not in external)
    return {word for file in own for command in commands_of(file) for word in command.arguments}


def _under(name: str, paths: Sequence[str]) -> bool:
    return any(PurePosixPath(name).is_relative_to(path) for path in paths)


def _externals(
    recipe: Recipe, source: Path, official: Path, built: Sequence[str]
) -> dict[str, External]:
    """Between them, they claim every file in `built`: those that only the wheel has."""
    externals = {}
    for name, external in recipe.externals.items():
        files = tuple(path for path in external.files if (official / path).exists())
        if external.cmake and not (source / external.cmake).is_file():
            external = External(mode=external.mode)
        if files or external.cmake or external.mode == "source":
            externals[name] = external.model_copy(update={"files": files})
    for name, cmake in new_external_files(recipe, source).items():
        externals[name] = describe_external(source, cmake)
    for name in built:
        if not any(_under(name, each.files) for each in externals.values()):
            owner = next(_owners(name, externals), "other")
            external = externals.get(owner, External())
            externals[owner] = external.model_copy(update={"files": (*external.files, name)})
    return externals


def _owners(path: str, externals: dict[str, External]) -> Iterator[str]:
    """The externals that a file is named after, or has a target of its name in."""
    parts = {part.partition(".")[0] for part in PurePosixPath(path).parts}
    words = {word for part in parts for word in part.split("_")}
    for name, external in externals.items():
        if parts & {name, *external.targets} or external.folder in words:
            yield name


def _operators(project: Project, libraries: Sequence[Path]) -> dict[str, tuple[str, ...]]:
    """Those of the promised operators whose schemas are in the official libraries."""
    absent = {name for names in project.operators.values() for name in names}
    for library in libraries:
        with (
            library.open("rb") as stream,
            mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            absent = {name for name in absent if data.find(f"{name}(".encode()) < 0}
    if absent:
        progress.note(f"this version does not have the operators {listed(sorted(absent))}")
    kept = {
        space: tuple(name for name in names if name not in absent)
        for space, names in project.operators.items()
    }
    return {space: names for space, names in kept.items() if names}


def _borrow(project: Project, official: Path) -> dict[str, str]:
    found = {
        name: origin
        for name, origin in project.borrow.items()
        if not origin.startswith("official/") or (official / origin.partition("/")[2]).exists()
    }
    lost = "cutlass/include" in project.borrow and "cutlass/include" not in found
    return found | _PACKAGED_CUTLASS if lost else found
