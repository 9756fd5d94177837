"""Gets what `serve` needs of a model on Hugging Face before vLLM starts."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from archwright.core import progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.files import read_text
from archwright.core.models import parse_json
from archwright.core.text import counted
from archwright.engine.model_files import ModelFiles, find_model
from archwright.store import downloads

_INDEX = "model.safetensors.index.json"


def small_files(model: str, options: Mapping[str, Any]) -> ModelFiles:
    """From a folder or the Hub; with no network, from the copy that vLLM downloaded earlier."""
    revision = str(options["revision"]) if "revision" in options else None
    trusted = bool(options.get("trust-remote-code"))
    try:
        return find_model(model, revision=revision, with_code=trusted)
    except InputError:
        import huggingface_hub as hub  # It takes half a second, which a folder need not wait for.

        with suppress(ValueError):
            config = hub.try_to_load_from_cache(model, "config.json", revision=revision)
            if isinstance(config, str):
                found = find_model(str(Path(config).parent), with_code=trusted)
                return ModelFiles(model, found.folder, found.files)
        raise


def fetch_weights(files: ModelFiles, options: Mapping[str, Any]) -> None:
    """Download the shards that vLLM will read, and none of the repository's other copies.

    vLLM would download them after the machines have joined, and the faster one would time out.
    """
    import huggingface_hub as hub
    from huggingface_hub.constants import HF_HUB_OFFLINE
    from huggingface_hub.errors import EntryNotFoundError
    from huggingface_hub.utils.tqdm import enable_progress_bars

    local = Path(files.name).expanduser().exists() or downloads.is_offline() or HF_HUB_OFFLINE
    if local or "params.json" in files.files or options.get("load-format") == "dummy":
        return
    place: dict[str, Any] = {
        "revision": options.get("revision"),
        "cache_dir": options.get("download-dir"),
    }
    enable_progress_bars()
    try:
        path = Path(hub.hf_hub_download(files.name, _INDEX, **place))
        shards = sorted(set(parse_json(read_text(path, 1 << 28), path)["weight_map"].values()))
        with progress.step(f"Downloading {counted(len(shards), 'file')} of weights"):
            hub.snapshot_download(files.name, allow_patterns=shards, **place)
    except EntryNotFoundError:
        return  # A model in one file is small enough to leave to vLLM.
    except Exception as error:  # The client raises its HTTP library's errors as well as its own.
        raise ArchwrightError(
            f"cannot download the weights of {files.name}: {error}",
            fix="Check the network and the free disk space. Finished files stay.",
        ) from None
