"""Picks the wheel for a recipe, from a folder or from an index that `archwright index` wrote."""

from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit

import pypi_simple
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from archwright.core import progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.models import validate
from archwright.recipe.loading import RecipeFile
from archwright.recipe.model import Recipe
from archwright.store import downloads, mirrors
from archwright.store.index import files_at
from archwright.store.pins import Pin

_PREFERRED_LABELS: tuple[list[str], ...] = ([], ["retarget"])
"""A complete build, then a complete retargeted wheel; anything else is pruned or patched."""


def choose_wheel(
    recipe_file: RecipeFile,
    index: str | None = None,
    folder: Path = Path("wheels"),
    version: str | None = None,
) -> Path:
    """The best wheel of the recipe's release, architecture and CPU, or that of `version`."""
    recipe = recipe_file.recipe
    if index:
        return _from_index(recipe, mirrors.checked_address(index, "--index"), version)
    if name := best_name(recipe, (path.name for path in folder.glob("*.whl")), version):
        return folder / name
    raise _none_fits(recipe, version, f"the folder {folder}")


def best_name(recipe: Recipe, names: Iterable[str], version: str | None = None) -> str | None:
    try:
        wanted = Version(version) if version else None
    except InvalidVersion:
        raise InputError(f"{version!r} is not a version") from None
    fitting = []
    for name in names:
        try:
            package, found, _, tags = parse_wheel_filename(name)
        except (InvalidWheelFilename, InvalidVersion):
            continue
        local = (found.local or "").split(".")
        if (
            package == canonicalize_name(recipe.package)
            and local[1:2] == [recipe.target.label]
            and any(tag.platform.endswith(recipe.cpu) for tag in tags)
            and (found == wanted if wanted else _same_release(recipe, found))
        ):
            rank = [local[2:-1] == labels for labels in _PREFERRED_LABELS]
            revision = int(local[-1]) if local[-1].isdigit() else 0
            fitting.append((rank, revision, found, name))
    return max(fitting)[-1] if fitting else None


def _same_release(recipe: Recipe, version: Version) -> bool:
    return Version(version.public) == Version(Version(recipe.version()).public)


def _none_fits(recipe: Recipe, version: str | None, place: str) -> InputError:
    return InputError(
        f"{place} has no wheel of {recipe.package} {version or recipe.engine} "
        f"for {recipe.arch} on {recipe.cpu}",
        fix=f"Make one with `archwright build --arch {recipe.arch} --cpu {recipe.cpu}`, "
        "or name another place with --index or --wheels.",
    )


def simple_address(index: str, label: str) -> str:
    """Of one architecture, from any of the addresses that an index has."""
    address = index.rstrip("/").removesuffix("/index.html")
    if address.endswith("/simple"):
        return address
    return f"{address.removesuffix(f'/{label}')}/{label}/simple"


def _from_index(recipe: Recipe, index: str, version: str | None) -> Path:
    if urlsplit(index).scheme not in ("http", "https"):
        raise InputError(
            f"{mirrors.without_credentials(index)!r} is not an http or https address",
            fix="For a folder of wheels, use --wheels.",
        )
    if downloads.is_offline():
        raise InputError("--index needs the network, and downloads are off")
    address = simple_address(index, recipe.target.label)
    listed = files_at(address, recipe.package) or []
    files = {file.filename: file for file in listed if version or not file.is_yanked}
    if not (name := best_name(recipe, files, version)):
        raise _none_fits(recipe, version, f"the index {mirrors.without_credentials(address)}")
    return _download(files[name], address)


def _download(file: pypi_simple.DistributionPackage, index: str) -> Path:
    if "sha256" not in file.digests:
        raise ArchwrightError(f"the index gives no SHA-256 for {file.filename}")
    if file.is_yanked:
        progress.note(f"{file.filename} is yanked: {file.yanked_reason or 'no reason given'}")
    fields = {"name": file.project, "version": file.version, "file": file.filename}
    pin = validate(Pin, {**fields, "sha256": file.digests["sha256"].lower()}, "the index's entry")
    if not downloads.stored(pin):
        progress.note(f"downloading {pin.file}")
    return downloads.fetch(pin, mirrors.with_credentials(file.url, index))
