"""Starts recipes for a release that has none, from its sdist and our nearest release."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import tomli_w
from packaging.requirements import Requirement
from packaging.version import Version

from archwright.builder.request import assembler_for, builder_digest
from archwright.core import progress
from archwright.core.errors import InputError
from archwright.core.files import digest_of, staged, tree_digest
from archwright.core.machine import parse_cpu
from archwright.core.models import read_toml
from archwright.core.resources import data_folder
from archwright.recipe.catalog import (
    RELEASE_FILE,
    choose,
    find_recipe,
    own_arch,
    parse_release,
    recipes_in,
    recipes_of,
    release_folder,
    releases,
)
from archwright.recipe.loading import RecipeFile
from archwright.recipe.locking import lock_all
from archwright.recipe.model import Recipe
from archwright.recipe.patch import Patch
from archwright.recipe.requirements import published_requirements
from archwright.source import costs
from archwright.source.adapting import with_torch, with_wheel
from archwright.source.cmake_text import LISTS
from archwright.source.custom.external_pins import revisions
from archwright.source.gating import derive_gating
from archwright.source.patch_fitting import Trial, fit_patches
from archwright.source.patch_header import read_header
from archwright.source.prepare import unpack_sdist
from archwright.store import cache, downloads, index
from archwright.store.index import Platform

_NOT_COPIED = ("*.lock.json", "costs.toml", "kernels.toml", "retarget.toml")
"""These state facts of one release. Without them, the audit and `retarget` assume less."""


@dataclass(frozen=True)
class Started:
    folder: Path
    based_on: str
    torch: str
    cuda: str
    cutlass: str | None
    """The revision that the release asks for."""
    externals: dict[str, list[str]]
    """The revisions that it pins of each."""
    patches: list[Trial]


def start_recipes(engine: str, folder: Path) -> Started:
    """Write unlocked recipes for every architecture of our nearest release into `folder`."""
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty", fix="Delete it, or choose another with --out.")
    version, model = str(parse_release(engine)), _model(engine)
    release = Requirement(f"{model.recipe.package}=={version}")
    with (
        progress.step(f"Reading {release}"),
        tempfile.TemporaryDirectory(dir=cache.area("work"), prefix="release-") as name,
        staged(folder) as partial,
    ):
        source = Path(name)
        unpack_sdist(downloads.fetch(index.find(release, None)), source)
        recipe = _fitted(model.recipe.model_copy(update={"engine": version}), release, source)
        ignored = shutil.ignore_patterns(*_NOT_COPIED)
        shutil.copytree(model.release_folder, partial, ignore=ignored)
        _share_patches(partial)
        trials = _write_patches(model, recipe, source, partial)
        _write_costs(model, source, partial)
        _write_release(recipe, model, partial)
        pinned = {
            name: revisions(source / external.cmake)
            for name, external in recipe.externals.items()
            if external.cmake
        }
        cutlass = next(iter(revisions(source / LISTS)), None)
    return Started(folder, model.recipe.engine, recipe.torch, recipe.cuda, cutlass, pinned, trials)


def find_or_start(
    arch: str | None, engine: str | None, cpu: str | None, path: Path | None
) -> RecipeFile:
    """`find_recipe`, but a release without recipes gets provisional ones in the cache."""
    if path or not engine or release_folder(engine):
        return find_recipe(arch, engine, cpu, path)

    def start(entry: Path) -> None:
        for trial in start_recipes(engine, entry / "recipes").patches:
            progress.note(str(trial))

    inputs = [
        tree_digest(data_folder("patches")),
        tree_digest(_model(engine).release_folder),
        builder_digest(),
    ]
    key = f"{parse_release(engine)}-{digest_of(inputs)[:16]}"
    files = recipes_in(cache.ensure("recipes", key, start) / "recipes")
    file = choose(files, arch or own_arch())
    file = file.for_cpu(parse_cpu(cpu)) if cpu else file
    lock_all([file])
    return file


def _model(engine: str) -> RecipeFile:
    """A recipe of our nearest release that can be built."""
    wanted = parse_release(engine)
    files = (recipes_of(release)[0] for release in releases())
    return min(
        (file for file in files if not file.recipe.planned_only),
        key=lambda file: abs(Version(file.recipe.engine).minor - wanted.minor),
    )


def _fitted(recipe: Recipe, release: Requirement, source: Path) -> Recipe:
    recipe = with_torch(recipe, published_requirements((source / "PKG-INFO").read_bytes()))
    wheel = index.find(release, Platform(recipe.cpu, recipe.python))
    recipe = with_wheel(recipe, source, wheel)
    assembler = assembler_for(recipe, wheel) or recipe.packages.assembler
    packages = recipe.packages.model_copy(update={"assembler": assembler})
    return recipe.model_copy(update={"packages": packages})


def _share_patches(folder: Path) -> None:
    """A new release starts with one set of patches and one revision for every architecture."""
    for path in folder.glob("[0-9]*.toml"):
        table = read_toml(path)
        if own := table.keys() & {"patches", "revision"}:
            path.write_text(tomli_w.dumps({key: table[key] for key in table if key not in own}))


def _write_patches(model: RecipeFile, recipe: Recipe, source: Path, folder: Path) -> list[Trial]:
    """Those of the model release's patches that fit, and then the gating that is still needed."""
    files = recipes_in(model.release_folder)
    patches: Sequence[Patch] = list({p.name: p for file in files for p in file.patches()}.values())
    trials = fit_patches(patches, source)
    targets = [file.recipe.target for file in files]
    if gating := derive_gating(source, targets, recipe.cuda):
        patches = [*patches, gating]
        trials.append(Trial(gating.name, "derived"))
    places = {"applies": "patches", "derived": "patches", "needs work": "needs-work"}
    for patch, trial in zip(patches, trials, strict=True):
        if place := places.get(trial.result):
            (folder / place).mkdir(exist_ok=True)
            (folder / place / patch.name).write_text(patch.text, encoding="utf-8")
        if read_header(patch).kind == "models" and not trial.holds:
            (folder / "models.toml").unlink(missing_ok=True)
    return trials


def _write_costs(model: RecipeFile, source: Path, folder: Path) -> None:
    """The model's costs, also for the files that have only moved to another folder."""
    known = costs.read_costs(model.release_folder / "costs.toml")
    by_name = {PurePosixPath(name).name: cost for name, cost in known.items()}
    moved = {
        str(path.relative_to(source)): by_name[path.name]
        for path in (source / "csrc").rglob("*")
        if path.name in by_name
    }
    (folder / "costs.toml").write_text(costs.format_costs(moved | known))


def _write_release(recipe: Recipe, model: RecipeFile, folder: Path) -> None:
    of_one_gpu = {"arch", "cpu", "other_cpus", "revision", "patches"}
    table = {"format": 1} | recipe.model_dump(
        mode="json", exclude_defaults=True, exclude=of_one_gpu
    )
    table["patches"] = ["patches"] if (folder / "patches").exists() else []
    heading = f"# Started from the recipes of {model.recipe.engine}.\n"
    (folder / RELEASE_FILE).write_text(heading + tomli_w.dumps(table))
