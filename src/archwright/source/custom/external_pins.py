"""Which revision of each external project a source tree asks for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from archwright.core.errors import InputError
from archwright.core.files import tree_digest
from archwright.recipe.model import Recipe
from archwright.recipe.patch import Patch
from archwright.source.cmake_text import LISTS
from archwright.source.diffs import parse_patch

CUTLASS = "cutlass"
"""The top CMakeLists.txt pins it, and its headers are borrowed from the official wheel."""


@dataclass(frozen=True)
class Moved:
    name: str
    old: str | None
    new: str

    def __str__(self) -> str:
        return f"{self.name}: {self.new}, " + (f"was {self.old}" if self.old else "which is new")


def _arguments(file: Path, keyword: str) -> list[str]:
    """What follows `keyword` in a CMake file, with variables replaced by every value set there."""
    text = re.sub(r"#.*", "", file.read_text(errors="replace")) if file.is_file() else ""
    found = []
    for word in re.findall(rf'\b{keyword}\s+"?([^\s")]+)', text):
        variable = re.fullmatch(r"\$\{(\w+)\}", word)
        found += (
            re.findall(rf'set\s*\(\s*{variable[1]}\s+"?([^\s")]+)', text) if variable else [word]
        )
    return found


def revisions(file: Path) -> list[str]:
    return _arguments(file, "GIT_TAG")


def default_place(name: str, file: Path) -> str:
    repositories, tags = _arguments(file, "GIT_REPOSITORY"), revisions(file)
    if len(repositories) != 1 or len(tags) != 1:
        raise InputError(
            f"{file.name} does not name exactly one repository and revision of {name}",
            fix=f"Set externals.{name}.source in the recipe.",
        )
    return f"git+{repositories[0]}@{tags[0]}"


def new_external_files(recipe: Recipe, source: Path) -> dict[str, str]:
    """The CMake files beside those of the recipe's externals that it lacks, by name."""
    known = {external.cmake for external in recipe.externals.values() if external.cmake}
    found = {file for cmake in known for file in (source / cmake).parent.glob("*.cmake")}
    paths = {file.stem: str(file.relative_to(source)) for file in sorted(found)}
    return {name: path for name, path in paths.items() if path not in known}


def pins_of(recipe: Recipe, source: Path) -> dict[str, str]:
    """What `source` asks for, of each part that would come from a wheel and not be compiled."""
    files = new_external_files(recipe, source)
    if CUTLASS not in recipe.externals and f"{CUTLASS}/include" in recipe.project.borrow:
        files[CUTLASS] = LISTS
    pins = {}
    for name, external in recipe.externals.items():
        if external.mode == "release" and external.cmake:
            files[name] = external.cmake
        elif external.mode == "release" and external.folder and (source / external.folder).is_dir():
            digest = tree_digest(source / external.folder)
            pins[name] = f"{external.folder}/ with hash {digest[:12]}"
    tags = {name: ", ".join(revisions(source / file)) for name, file in files.items()}
    return {name: pin for name, pin in sorted((pins | tags).items()) if pin}


def moved_pins(recipe: Recipe, built: Mapping[str, str], wanted: Mapping[str, str]) -> list[Moved]:
    """The parts that a wheel with the pins `built` cannot supply to a source with `wanted`."""
    accepted = {name: external.accept for name, external in recipe.externals.items()}
    return [
        Moved(name, built.get(name), pin)
        for name, pin in wanted.items()
        if pin != built.get(name) and accepted.get(name) not in (pin, pin.split()[-1])
    ]


def not_built(moved: Sequence[Moved], because: str) -> InputError:
    rows = "".join(f"\n  {each}" for each in moved)
    return InputError(
        f"these parts of your source would not be built, {because}:{rows}",
        fix="Name a wheel that has them with `--externals FILE` or `--externals vllm==VERSION`, "
        "or build them with `--externals source`. To reuse the old files knowingly, set "
        "externals.NAME.accept to the new pin in a recipe of your own.",
    )


def check_patches(recipe: Recipe, patches: Sequence[Patch]) -> None:
    """Refuse a patch to the CMake file of a reused external, since that file is never run."""
    reused = {
        external.cmake: name
        for name, external in recipe.externals.items()
        if external.mode == "release" and not external.accept
    }
    for patch in patches:
        for change in parse_patch(patch):
            edited = {line for hunk in change.hunks for line in {*hunk.old} ^ {*hunk.new}}
            if change.path in reused and any(map(_matters, edited)):
                raise InputError(
                    f"{patch.name} changes {change.path}, which would not be built: "
                    f"{reused[change.path]} is reused from a wheel",
                    fix=f"In a recipe of your own, set externals.{reused[change.path]}.mode = "
                    '"source". Or name a wheel that has the change with `--externals FILE`.',
                )


def _matters(line: str) -> bool:
    """Whether a changed line is code, and not a pin: pins are compared on their own."""
    code = line.partition("#")[0].strip()
    return bool(code) and not re.search(r"_(TAG|REVISION)\b", code)


def check_reuse(recipe: Recipe, release: Path, source: Path) -> None:
    """Refuse to reuse a release's externals where `source` asks for other revisions of them."""
    if moved := moved_pins(recipe, pins_of(recipe, release), pins_of(recipe, source)):
        raise not_built(moved, f"since they come from the wheel of {recipe.engine}")
