"""Finds a model's small files, in a folder or on the Hub. Weights are never read or fetched."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from archwright.core import progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.files import digest_of, read_text, sha256_file
from archwright.core.models import parse_json
from archwright.core.text import format_size
from archwright.store import cache, downloads

MAX_BYTES = 256 << 20
"""For all of a model's small files together."""
_WANTED = re.compile(
    r"([\w-]+/)?[^/]+(?<!\.index)\.json|[^/]+\.(jinja|tiktoken|model(\.v\d+)?)|(merges|vocab)\.txt"
)
_CONFIGURATIONS = ("config.json", "params.json")
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


@dataclass(frozen=True)
class ModelFiles:
    name: str
    """As the user gave it."""
    folder: Path
    files: tuple[str, ...]

    @property
    def config(self) -> dict[str, Any]:
        path = self.folder / next(name for name in _CONFIGURATIONS if name in self.files)
        if not isinstance(config := parse_json(read_text(path), path), dict) or not config:
            raise InputError(f"{path} is not a model's configuration")
        return config

    @property
    def digest(self) -> str:
        return digest_of({name: sha256_file(self.folder / name) for name in self.files})

    def copy_to(self, folder: Path) -> None:
        """The configuration is written without the byte-order mark that an editor may have left."""
        for name in self.files:
            source, copy = self.folder / name, folder / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            is_config = name.endswith("config.json")
            copy.write_bytes(read_text(source).encode() if is_config else source.read_bytes())


def find_model(model: str, *, revision: str | None = None, with_code: bool = False) -> ModelFiles:
    """The model's Python files are taken only `with_code`."""
    name = model.strip()
    path = Path(name).expanduser()
    if name and os.path.exists(path):  # noqa: PTH110 (a long name must not raise)
        folder = path.parent if path.name in _CONFIGURATIONS else path
        if not folder.is_dir():
            raise InputError(f"{name} is a file", fix="Name the folder that holds config.json.")
    elif _HUB_NAME.fullmatch(name):
        folder = _from_hub(name, revision, with_code)
    else:
        raise InputError(f"{model!r} is neither a folder nor a model's name on the Hub")
    found = (file for depth in ("*", "*/*") for file in folder.glob(depth) if file.is_file())
    sizes = {str(file.relative_to(folder)): file.stat().st_size for file in found}
    files = ModelFiles(name, folder, _choose(name, sizes, with_code))
    files.config  # noqa: B018 (refuses a damaged one now)
    return files


def _choose(model: str, sizes: dict[str, int], with_code: bool) -> tuple[str, ...]:
    if not any(name in sizes for name in _CONFIGURATIONS):
        raise InputError(f"{model} has no config.json")
    chosen = [n for n in sorted(sizes) if _WANTED.fullmatch(n) or (with_code and n.endswith(".py"))]
    if (total := sum(sizes[name] for name in chosen)) > MAX_BYTES:
        raise InputError(
            f"the small files of {model} take {format_size(total)}, "
            f"and the limit is {MAX_BYTES >> 20} MiB",
            fix="Copy its config.json into a folder, and rehearse that.",
        )
    return tuple(chosen)


def _from_hub(name: str, revision: str | None, with_code: bool) -> Path:
    # These take half a second, which a folder need not wait for.
    import huggingface_hub as hub
    from huggingface_hub.constants import HF_HUB_OFFLINE
    from huggingface_hub.utils.tqdm import disable_progress_bars

    store = cache.unchecked("models", digest_of(name)[:16])

    def snapshot(**options: Any) -> Path:
        return Path(hub.snapshot_download(name, revision=revision, cache_dir=store, **options))

    disable_progress_bars()
    try:
        if downloads.is_offline() or HF_HUB_OFFLINE:
            return snapshot(local_files_only=True, allow_patterns=list(_CONFIGURATIONS[:1]))
        with progress.step(f"Fetching the small files of {name}"):
            listed = hub.model_info(name, revision=revision, files_metadata=True).siblings or []
            sizes = {file.rfilename: file.size or 0 for file in listed}
            return snapshot(allow_patterns=list(_choose(name, sizes, with_code)))
    except ArchwrightError:
        raise
    except Exception as error:  # The client raises its HTTP library's errors as well as its own.
        raise InputError(
            f"{name} is not a folder, and the Hub does not give it: {_first_line(error)}",
            fix="Check the name and the network; a gated model needs HF_TOKEN. "
            "A folder with the model's config.json works too.",
        ) from None


def _first_line(error: Exception) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
