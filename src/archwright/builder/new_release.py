"""Starts recipes for a release that has none, from its sdist and our nearest release."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import tomli_w
from packaging.requirements import Requirement

from archwright.binary.wheel import Wheel
from archwright.builder.request import assembler_for, builder_digest
from archwright.core import progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.files import digest_of, staged, tree_digest
from archwright.core.machine import Cpu, parse_cpu
from archwright.core.models import read_toml
from archwright.core.resources import data_folder
from archwright.gpu.arch import Arch
from archwright.recipe.catalog import (
    RELEASE_FILE,
    choose,
    distance,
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
from archwright.recipe.requirements import published_requirements
from archwright.source.adapting import with_torch, with_wheel
from archwright.source.cmake_text import LISTS
from archwright.source.custom.external_pins import revisions
from archwright.source.patch_fitting import PatchTrial, fit_patches
from archwright.source.prepare import unpack_sdist
from archwright.store import cache, downloads, index
from archwright.store.index import Platform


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
    patches: list[PatchTrial]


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
        partial.mkdir(exist_ok=True)
        _write_architectures(model, partial)
        trials = _write_patches(model, source, partial)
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

    version = str(parse_release(engine))

    def start(entry: Path) -> None:
        started = start_recipes(engine, entry / version)
        progress.note(f"{version} has no recipes, so they are fitted from {started.based_on}'s")
        for trial in started.patches:
            progress.note(str(trial))

    inputs = [
        tree_digest(data_folder("patches")),
        tree_digest(_model(engine).release_folder),
        builder_digest(),
    ]
    key = f"{version}-{digest_of(inputs)[:16]}"
    files = recipes_in(cache.ensure("recipes", key, start) / version)
    file = choose(files, arch or own_arch())
    file = file.for_cpu(parse_cpu(cpu)) if cpu else file
    lock_all([file])
    return file


def recipe_for_wheel(wheel: Path, arch: Arch, cpu: Cpu) -> RecipeFile | None:
    """A provisional recipe with which to retarget the official wheel of a release that has none.

    Retargeting works without one, so a release that cannot be fitted gets only a note.
    """
    with Wheel(wheel) as opened:
        name, version = opened.name, opened.version
    if name.lower() != "vllm" or release_folder(version):
        return None
    try:
        return find_or_start(str(arch), version, cpu, None)
    except ArchwrightError as error:
        progress.note(f"the wheel gets no lock and no Python fixes: {error.message}")
        return None


def _model(engine: str) -> RecipeFile:
    """A recipe of our nearest release that can be built."""
    wanted = parse_release(engine)
    files = (recipes_of(release)[0] for release in releases())
    return min(
        (file for file in files if not file.recipe.planned_only),
        key=lambda file: distance(parse_release(file.recipe.engine), wanted),
    )


def _fitted(recipe: Recipe, release: Requirement, source: Path) -> Recipe:
    recipe = with_torch(recipe, published_requirements((source / "PKG-INFO").read_bytes()))
    wheel = index.find(release, Platform(recipe.cpu, recipe.python))
    recipe = with_wheel(recipe, source, wheel)
    assembler = assembler_for(recipe, wheel) or recipe.packages.assembler
    packages = recipe.packages.model_copy(update={"assembler": assembler})
    return recipe.model_copy(update={"packages": packages})


def _write_architectures(model: RecipeFile, folder: Path) -> None:
    """A new release starts with one set of patches and one revision for every architecture."""
    for path in model.release_folder.glob("[0-9]*.toml"):
        table = {k: v for k, v in read_toml(path).items() if k not in ("patches", "revision")}
        comments = (line for line in path.read_text().splitlines(True) if line.startswith("#"))
        (folder / path.name).write_text("".join(comments) + tomli_w.dumps(table))


def _write_patches(model: RecipeFile, source: Path, folder: Path) -> list[PatchTrial]:
    """Try every patch of the model release, and keep those that fit or are needed."""
    named = {
        each.name: each for file in recipes_in(model.release_folder) for each in file.patches()
    }
    patches = [named[name] for name in sorted(named)]
    trials = fit_patches(patches, source)
    places = {"applies": "patches", "needs work": "needs-work"}
    for patch, trial in zip(patches, trials, strict=True):
        if place := places.get(trial.result):
            (folder / place).mkdir(exist_ok=True)
            (folder / place / patch.name).write_text((trial.moved or patch).text, encoding="utf-8")
    return trials


def _write_release(recipe: Recipe, model: RecipeFile, folder: Path) -> None:
    of_one_gpu = {"arch", "cpu", "other_cpus", "revision", "patches"}
    table = {"format": 1} | recipe.model_dump(
        mode="json", exclude_defaults=True, exclude=of_one_gpu
    )
    table["patches"] = ["patches"] if (folder / "patches").exists() else []
    heading = f"# Started from the recipes of {model.recipe.engine}.\n"
    (folder / RELEASE_FILE).write_text(heading + tomli_w.dumps(table))
