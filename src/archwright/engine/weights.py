"""Works out which weight files vLLM will read, downloads them, and hashes them."""

import re
import shutil
from functools import partial
from multiprocessing.pool import AsyncResult, ThreadPool
from pathlib import Path
from typing import Any

from archwright.core import progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.files import digest_of, read_text, sha256_file, write_atomically
from archwright.core.models import parse_json
from archwright.core.secrets import mask
from archwright.core.text import format_size
from archwright.engine import hub
from archwright.engine.model_files import MAX_BYTES, ModelFiles
from archwright.engine.request import ModelRequest
from archwright.store import cache

_INDEX = "model.safetensors.index.json"
_KINDS = (r"(?!consolidated)[^/]+\.safetensors", r"(?!training_args)[^/]+\.(bin|pt)")
_MISTRAL = r"consolidated[^/]*\.safetensors"
_USUAL_FORMATS = (None, "auto", "safetensors", "instanttensor", "fastsafetensors")


def weight_files(model: ModelFiles) -> list[str]:
    """The files that vLLM loads by default, and none of the repository's other copies."""

    def matching(pattern: str) -> list[str]:
        return [name for name in sorted(model.sizes) if re.fullmatch(pattern, name)]

    if "params.json" in model.files and (found := matching(_MISTRAL)):
        return found
    if _INDEX not in model.sizes:
        return next(filter(None, map(matching, _KINDS)), [])
    return sorted(set(weight_map(model).values()))


def weight_map(model: ModelFiles) -> dict[str, str]:
    """The file of each tensor. Empty for a model without an index."""
    if _INDEX not in model.sizes:
        return {}
    path = model.whole_file(_INDEX, MAX_BYTES)
    try:
        table = parse_json(read_text(path, MAX_BYTES), path)["weight_map"]
        return {name: str(file) for name, file in table.items()}
    except (KeyError, TypeError, AttributeError):
        raise InputError(f"{_INDEX} of {model.name} does not list the weight files") from None


def content_of(model: ModelFiles) -> dict[str, str]:
    """The SHA-256 of each small file and weight file, wherever the model is kept."""
    names = [name for name in weight_files(model) if name in model.sizes]
    if listing := model.listing:
        return model.hashes | {name: listing.files[name].sha256 or listing.commit for name in names}
    with progress.working_on(f"Hashing the weights of {model.name}"), ThreadPool(8) as pool:
        hashes = pool.map(_kept_hash, [model.folder / name for name in names])
    return model.hashes | dict(zip(names, hashes, strict=True))


def _kept_hash(file: Path) -> str:
    state = file.stat()
    key = digest_of([str(file.resolve()), state.st_size, state.st_mtime_ns, state.st_ctime_ns])
    if not (path := cache.unchecked("models", "hashes") / key).is_file():
        write_atomically(path, sha256_file(file))
    return path.read_text()


class WeightDownload:
    """Fetches the weights that are missing from the user's cache, beside other work."""

    def __init__(self, request: ModelRequest) -> None:
        self.missing: list[tuple[ModelFiles, str]] = []
        self._running: AsyncResult[Any] | None = None
        usual = request.options.get("load-format") in _USUAL_FORMATS
        draft = request.others.get(str(request.options.get("speculative-config.model")))
        for model in filter(None, (request.files, draft)):
            if usual and model.repository and model.listing and not hub.is_offline():
                cached, commit = model.repository.cached_by_user, model.listing.commit
                names = (name for name in weight_files(model) if name in model.sizes)
                self.missing += [(model, name) for name in names if not cached(name, commit)]

    @property
    def size(self) -> int:
        return sum(model.sizes[name] for model, name in self.missing)

    @property
    def folder(self) -> Path | None:
        """The cache that the files go into, if any is missing."""
        for model, _ in self.missing:
            from huggingface_hub import constants

            return Path(
                (model.repository and model.repository.cache_folder) or constants.HF_HUB_CACHE
            )
        return None

    def require_room(self) -> None:
        if folder := self.folder:
            nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
            if (free := shutil.disk_usage(nearest).free) < self.size:
                raise ArchwrightError(
                    f"the weights need {format_size(self.size)} in {folder}, "
                    f"and {format_size(free)} are free",
                    fix="Free some space, or set HF_HOME to a folder on a larger disk.",
                )

    def start(self) -> None:
        """This pool's threads end with the program, so that Ctrl-C does not wait for them."""
        if self.missing and not self._running:
            from huggingface_hub.utils.tqdm import disable_progress_bars

            disable_progress_bars()
            size = f"{format_size(self.size)} of" if self.size else "the"  # A mirror may not say.
            progress.note(f"downloading {size} weights")
            self._pool = ThreadPool(1)
            self._running = self._pool.apply_async(self._download_all)
            self._pool.close()

    def _download_all(self) -> None:
        with progress.downloading("the weights", self.size) as transfer, ThreadPool(4) as pool:
            pool.starmap(partial(_download, transfer), self.missing, chunksize=1)

    def finish(self) -> None:
        self.start()
        if self._running:
            with progress.step("Downloading the weights"):
                self._running.get()


def _download(transfer: progress.Transfer, model: ModelFiles, file: str) -> None:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils.tqdm import tqdm

    furthest = 0

    class Bar(tqdm):
        """Xet has two for a file, of bytes received and written. The further one counts."""

        def update(self, n: float | None = 1) -> None:
            nonlocal furthest
            self.n += n or 0
            size = model.sizes[file] or self.total or self.n
            before, furthest = furthest, max(furthest, int(min(self.n, size)))
            transfer.add(furthest - before)

    assert model.repository
    assert model.listing
    try:
        hf_hub_download(
            model.name,
            file,
            revision=model.listing.commit,
            token=model.repository.token,
            cache_dir=model.repository.cache_folder,
            tqdm_class=Bar,
        )
    except Exception as error:  # The client raises its HTTP library's errors as well as its own.
        raise ArchwrightError(
            mask(f"cannot download {file} of {model.name}: {error}"),
            fix="Check the network and the free disk space. Finished files stay.",
        ) from None
