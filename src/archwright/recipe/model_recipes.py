"""Reads vLLM's own recipes for models from a release's sdist, and keeps a small digest of them."""

import json
import os
import re
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from packaging.requirements import Requirement
from pydantic import BaseModel, ConfigDict, ValidationError

from archwright.core import progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.recipe import catalog
from archwright.store import cache, downloads, index
from archwright.store.pins import Pin

SOURCE = "ARCHWRIGHT_MODEL_RECIPES"
"""A folder laid out like the sdist's `recipes/models`, to read in its place; or `off`."""
DIGEST = "model-recipes-1.json"
"""The digest's name in the cache and in an environment. The number is that of its layout."""
_MEMBER = re.compile(r"[^/]+/recipes/models/[^/]+/[^/]+\.yaml")
_MAX_BYTES = 1 << 20


class _Upstream(BaseModel):
    """Keys that we do not read are dropped."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)


class GpuOverride(_Upstream):
    args: tuple[str, ...] = ()
    extra_args: tuple[str, ...] = ()
    install: Any = None
    """Set where the arguments are meant for another build of vLLM."""


class Feature(_Upstream):
    args: tuple[str, ...] = ()
    variants: tuple[str, ...] = ()
    """The variants that it is for; empty for all."""
    hardware_overrides: dict[str, GpuOverride] = {}
    default_mode: str | None = None
    modes: dict[str, "Feature"] = {}


class Variant(_Upstream):
    model_id: str | None = None
    hardware_overrides: dict[str, GpuOverride] = {}


class _Subject(_Upstream):
    model_id: str


class ModelRecipe(_Upstream):
    model: _Subject
    features: dict[str, Feature] = {}
    opt_in_features: tuple[str, ...] = ()
    variants: dict[str, Variant] = {}

    @property
    def checkpoints(self) -> dict[str, str]:
        """The variant of each name on Hugging Face."""
        own = self.model.model_id
        named = {each.model_id or own: name for name, each in reversed(self.variants.items())}
        return {own: "default"} | named


def model_recipes(release: str, environment: Path | None = None) -> list[ModelRecipe]:
    """Empty for a release without any. A copy in `environment` spares the sdist's download."""
    if chosen := os.environ.get(SOURCE, "").strip():
        return [] if chosen.lower() == "off" else _in_folder(Path(chosen).expanduser())
    if environment:
        with suppress(OSError, ValueError):
            return _read(environment / DIGEST)
    return _read(path) if (path := digest_for(release)) else []


def digest_for(release: str) -> Path | None:
    """The digest in the cache, made if need be. None if the sdist cannot be had now."""
    if release == catalog.CANARY or os.environ.get(SOURCE, "").strip():
        return None
    version = str(catalog.parse_release(release))

    def make(entry: Path) -> None:
        with progress.working_on(f"Reading the model recipes of vLLM {version}"):
            pin = _sdist(version)
            recipes = _parsed(_in_sdist(downloads.fetch(pin))) if pin else []
        tables = [each.model_dump(mode="json", exclude_defaults=True) for each in recipes]
        (entry / DIGEST).write_text(json.dumps(tables, separators=(",", ":")))

    try:
        return cache.ensure("model-recipes", f"{version}-{Path(DIGEST).stem}", make) / DIGEST
    except (ArchwrightError, OSError, tarfile.TarError) as error:
        progress.note(f"going on without the model recipes of vLLM {version}: {error}")
        return None


def _sdist(version: str) -> Pin | None:
    """None for a version that was never released."""
    folder = catalog.release_folder(version)
    for file in catalog.recipes_in(folder) if folder else ():
        if file.lock_path.exists():
            return file.lock().sdist
    if downloads.is_offline():
        raise ArchwrightError("its sdist is not on this machine, and downloads are off")
    try:
        return index.find(Requirement(f"vllm=={version}"), None)
    except InputError:
        return None


def _read(path: Path) -> list[ModelRecipe]:
    return [ModelRecipe.model_validate(table) for table in json.loads(path.read_bytes())]


def _in_sdist(sdist: Path) -> Iterator[bytes]:
    with tarfile.open(sdist, "r|gz") as archive:
        for member in archive:
            wanted = member.isfile() and _MEMBER.fullmatch(member.name)
            if wanted and member.size <= _MAX_BYTES and (file := archive.extractfile(member)):
                yield file.read()


def _in_folder(folder: Path) -> list[ModelRecipe]:
    if not (files := sorted(folder.glob("*/*.yaml"))):
        raise InputError(
            f"{SOURCE} names {folder}, which has no OWNER/MODEL.yaml",
            fix="Name the folder recipes/models of a checkout of vLLM.",
        )
    return _parsed(file.read_bytes() for file in files if file.stat().st_size <= _MAX_BYTES)


def _parsed(texts: Iterable[bytes]) -> list[ModelRecipe]:
    """A recipe that cannot be read is left out, and its model is treated like any other."""
    recipes = []
    for text in texts:
        with suppress(yaml.YAMLError, ValidationError, RecursionError):
            recipes.append(ModelRecipe.model_validate(yaml.load(text, yaml.CSafeLoader)))
    return recipes
