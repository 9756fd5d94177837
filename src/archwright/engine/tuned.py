"""Remembers what `serve --tune` found to be fastest, for one model, GPU and wheel."""

from pathlib import Path
from typing import Any

import platformdirs

from archwright.core import progress
from archwright.core.errors import InputError
from archwright.core.files import digest_of, write_atomically
from archwright.core.models import Model, read_model
from archwright.engine.request import ModelRequest


class Winner(Model):
    format: int = 1
    model: str
    gpu: str
    options: dict[str, Any]
    """They go before our other settings. A null leaves an option to vLLM."""
    gain: float
    """Its speed, over that of our own settings."""


def winner_path(request: ModelRequest, gpu: str, wheel: str) -> Path:
    """Answers were compared for one format of the weights and the cache, so those count too."""
    numbers = ("dtype", "kv-cache-dtype", "quantization", "tensor-parallel-size")
    own = {name: value for name, value in request.options.items() if name.startswith(numbers)}
    key = [request.require_files().digest, gpu, wheel, request.fast, own, dict(request.required)]
    return platformdirs.user_data_path("archwright") / "tuned" / f"{digest_of(key)[:24]}.json"


def read_winner(path: Path) -> Winner | None:
    try:
        return read_model(Winner, path) if path.is_file() else None
    except InputError as error:
        progress.note(f"going on without the result of --tune: {error.message}")
        return None


def write_winner(path: Path, winner: Winner) -> None:
    write_atomically(path, winner.model_dump_json(indent=1) + "\n")
