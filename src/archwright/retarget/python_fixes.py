"""Applies the recipe's patches that change Python alone, since they need no compile."""

from dataclasses import dataclass
from pathlib import Path

from archwright.recipe.patch import Patch
from archwright.retarget.original import Original
from archwright.source.diffs import parse_patch
from archwright.source.patching import apply_patch


@dataclass(frozen=True)
class Fixes:
    patches: tuple[Patch, ...]
    files: dict[str, Path]
    """The patched copies, by path in the wheel."""


def fix_python(original: Original, folder: Path) -> Fixes:
    """Nothing is patched unless the original is the very wheel that the recipe was written for."""
    patches: list[Patch] = []
    files: dict[str, Path] = {}
    for patch in original.recipe_file.patches() if original.recipe_file else ():
        changes = parse_patch(patch)
        names = {change.path for change in changes}
        in_wheel = all(name.endswith(".py") and name in original.wheel.members for name in names)
        if in_wheel and not any(change.deletes for change in changes):
            for name in names - files.keys():
                files[name] = original.wheel.extract(name, folder / name)
            apply_patch(patch, folder)
            patches.append(patch)
    return Fixes(tuple(patches), files)
