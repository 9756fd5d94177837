"""Starts a real server once, with empty caches, and collects what it compiled."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from archwright.core import process
from archwright.engine.settings import ServerSettings
from archwright.environment.layout import Runtime
from archwright.environment.warm_archive import CACHES, kernel_name

FIRST_TOKEN = Path(__file__).with_name("probes") / "first_token.py"


@dataclass(frozen=True)
class Start:
    """The seconds from starting `vllm serve`."""

    ready: float
    first_token: float


def time_start(runtime: Runtime, settings: ServerSettings, caches: Path, log: Path) -> Start:
    """Serve once with every cache under `caches`."""
    names = (*CACHES, "FLASHINFER_WORKSPACE_BASE", "TORCHINDUCTOR_CACHE_DIR")
    places = {name: str(caches / name) for name in names}
    variables = {**settings.request.variables, **os.environ, **places}
    variables.pop("DG_JIT_CACHE_DIR", None)
    result = caches / "times.json"
    caches.mkdir(parents=True, exist_ok=True)
    arguments = ["serve", settings.request.model, *settings.arguments]
    process.run([runtime.python, FIRST_TOKEN, result, *arguments], env=variables, log=log)
    return Start(**json.loads(result.read_text()))


def compiled_in(caches: Path) -> dict[str, Path]:
    """The files that starts have left under `caches`, by their names in an archive."""
    compiled = (caches / "FLASHINFER_WORKSPACE_BASE").glob("**/cached_ops/*/*.so")
    files = {kernel_name(file): file for file in compiled}
    for name in CACHES:
        for file in filter(Path.is_file, (caches / name).rglob("*")):
            if file.suffix != ".lock" and not file.name.startswith("."):
                files[f"caches/{file.relative_to(caches)}"] = file
    return files
