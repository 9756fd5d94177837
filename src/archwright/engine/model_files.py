"""Finds a model's small files, in a folder or on Hugging Face. No weights are read or fetched."""

import os
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from archwright.core import progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.files import digest_of, read_text, sha256_file
from archwright.core.models import parse_json
from archwright.core.text import format_size, listed
from archwright.engine import hub
from archwright.engine.hub import HubRefusedError, Listing, Repository

MAX_BYTES = 256 << 20
"""The limit for all of a model's small files together."""
_MAX_OTHER_BYTES = 1 << 20
"""A larger JSON file that no loader is known to read is a data set or a trainer's log."""
_BRIEF_SECONDS = 5
"""How long to wait for Hugging Face when this machine has a copy."""
_NEEDED = re.compile(
    r"([\w-]+/)?[^/]*config[^/]*\.json|(additional_chat_templates/)?[^/]+\.jinja"
    r"|[^/]*(token|vocab|tekken|params|template)[^/]*\.json"
    r"|[^/]+\.(tiktoken|model(\.v\d+)?)|(merges|vocab)\.txt"
)
_OTHER = re.compile(r"(?!trainer_state)[^/]+(?<!\.index)\.json")
_CHECKPOINT = re.compile(r"checkpoint-\d+/")
_CONFIGURATIONS = ("config.json", "params.json")
_HUB_NAME = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}")


class NotCachedError(InputError):
    """Downloads are off, and this machine has no copy of the model."""


@dataclass(frozen=True)
class ModelFiles:
    name: str
    """As the user gave it."""
    folder: Path
    files: tuple[str, ...]
    """The small files, relative to `folder`."""
    repository: Repository | None = None
    """Set for a model on Hugging Face."""
    listing: Listing | None = None
    """Set if `folder` holds the small files alone, and the rest are on Hugging Face."""

    @property
    def config(self) -> dict[str, Any]:
        path = self.folder / next(name for name in _CONFIGURATIONS if name in self.files)
        if not isinstance(config := parse_json(read_text(path), path), dict) or not config:
            raise InputError(f"{path} is not a model's configuration")
        return config

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The size of every file of the model, the weights included."""
        return _sizes_in(self.listing or self.folder)

    @property
    def hashes(self) -> dict[str, str]:
        return {name: sha256_file(self.folder / name) for name in self.files}

    @property
    def digest(self) -> str:
        return digest_of(self.hashes)

    def whole_file(self, name: str, limit: int) -> Path:
        """One of the model's other files, which is fetched if need be."""
        if self.repository and self.listing:
            return self.repository.fetch(self.listing, name, limit)
        return self.folder / name

    def copy_to(self, folder: Path) -> None:
        """The configuration is written without the byte-order mark that an editor may have left."""
        for name in self.files:
            source, copy = self.folder / name, folder / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            is_config = name.endswith("config.json")
            copy.write_bytes(read_text(source).encode() if is_config else source.read_bytes())


def find_model(
    model: str,
    *,
    revision: str | None = None,
    with_code: bool = False,
    token: str | None = None,
    cache_folder: str | None = None,
    markers: tuple[str, ...] = _CONFIGURATIONS,
) -> ModelFiles:
    """Python files are taken only `with_code`. The model must have one of the files `markers`."""
    name = model.strip()
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (an unknown ~user must not raise)
    if name and os.path.exists(path):  # noqa: PTH110 (nor must a long name)
        folder = path.parent if path.name in markers else path
        if not folder.is_dir():
            raise InputError(f"{name} is a file", fix=f"Name the folder that holds {markers[0]}.")
        found = ModelFiles(name, folder, _choose(name, _sizes_in(folder), with_code, markers))
    elif _HUB_NAME.fullmatch(name):
        found = _from_hub(Repository(name, revision, token, cache_folder), with_code, markers)
    else:
        raise InputError(f"{model!r} is neither a folder nor a model's name on Hugging Face")
    if markers == _CONFIGURATIONS:
        found.config  # noqa: B018 (refuses a damaged one now)
    return found


def _sizes_in(place: Listing | Path) -> dict[str, int]:
    if isinstance(place, Listing):
        return {name: file.size for name, file in place.files.items()}
    found = (file for depth in ("*", "*/*") for file in place.glob(depth) if file.is_file())
    return {str(file.relative_to(place)): file.stat().st_size for file in found}


def _choose(
    model: str, sizes: Mapping[str, int], with_code: bool, markers: tuple[str, ...]
) -> tuple[str, ...]:
    if not any(name in sizes for name in markers):
        inner = sorted(name.rpartition("/")[0] for name in sizes if name.endswith(f"/{markers[0]}"))
        fix = f"Name one of its folders: {listed(inner)}." if inner else None
        raise InputError(f"{model} has no {markers[0]}", fix=fix)
    chosen = [
        name
        for name, size in sorted(sizes.items())
        if not _CHECKPOINT.match(name)
        and (
            _NEEDED.fullmatch(name)
            or (_OTHER.fullmatch(name) and size <= _MAX_OTHER_BYTES)
            or (with_code and name.endswith(".py"))
        )
    ]
    if (total := sum(sizes[name] for name in chosen)) > MAX_BYTES:
        raise InputError(
            f"the small files of {model} take {format_size(total)}, "
            f"and the limit is {MAX_BYTES >> 20} MiB",
            fix="Copy its config.json into a folder, and rehearse that.",
        )
    return tuple(chosen)


def _from_hub(repository: Repository, with_code: bool, markers: tuple[str, ...]) -> ModelFiles:
    """Without an answer, a copy on this machine serves: the user's first, since vLLM reads that."""
    name, kept = repository.name, repository.kept_listing()

    def fetched(listing: Listing) -> ModelFiles:
        files = _choose(name, _sizes_in(listing), with_code, markers)
        with (
            progress.working_on(f"Fetching the small files of {name}"),
            ThreadPoolExecutor(4) as pool,
        ):
            list(pool.map(lambda file: repository.fetch(listing, file, MAX_BYTES), files))
        return ModelFiles(name, repository.folder(listing), files, repository, listing)

    own = None
    if marker := next(filter(None, map(repository.cached_by_user, markers)), None):
        own = find_model(str(marker), with_code=with_code, markers=markers)
        own = replace(own, name=name, repository=repository)
    if kept and not any((repository.folder(kept) / marker).is_file() for marker in markers):
        kept = None
    if hub.is_offline():
        if copy := own or (kept and fetched(kept)):
            return copy
        raise NotCachedError(
            f"{name} is not a folder or a cached model, and downloads are off",
            fix="A folder with the model's config.json is enough for a rehearsal.",
        )
    try:
        return fetched(repository.listing(_BRIEF_SECONDS) if own or kept else repository.listing())
    except ArchwrightError as error:
        passing = not isinstance(error, InputError)
        has_weights = own and any(file.endswith((".safetensors", ".bin")) for file in own.sizes)
        if own and (passing or (has_weights and isinstance(error, HubRefusedError))):
            progress.note(f"using your cached copy of {name}: {error.message}")
            return own
        if kept and passing:
            progress.note(f"using the earlier copy of {name}'s small files: {error.message}")
            return fetched(kept)
        raise
