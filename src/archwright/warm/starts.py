"""Starts a real server once, with empty caches, and collects what it compiled."""

import os
from dataclasses import dataclass
from pathlib import Path

from archwright.core.errors import ArchwrightError
from archwright.core.secrets import mask
from archwright.engine.settings import ServerSettings
from archwright.environment.layout import Runtime
from archwright.environment.probes.channel import Raised, Returned
from archwright.environment.probing import Probe, run_probe
from archwright.environment.warm_archive import CACHES, kernel_name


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
    caches.mkdir(parents=True, exist_ok=True)
    arguments = [settings.request.model, *settings.arguments]
    probe = Probe("warm.probes.first_token:time_first_token", {"arguments": arguments})
    ended, events = run_probe([runtime.python], probe, env=variables, log=log)
    if times := events.first(Returned):
        return Start(**times.value)
    error = events.first(Raised)
    why = error.message if error else f"the start ended with status {ended.returncode}"
    # The last traceback is the probe's own, and the server's words come before it.
    output = ended.output.rpartition("Traceback (most")[0] if error else ended.output
    raise ArchwrightError("\n".join([why, *map(mask, output.splitlines()[-15:])]), log=log)


def compiled_in(caches: Path) -> dict[str, Path]:
    """The files that starts have left under `caches`, by their names in an archive."""
    compiled = (caches / "FLASHINFER_WORKSPACE_BASE").glob("**/cached_ops/*/*.so")
    files = {kernel_name(file): file for file in compiled}
    for name in CACHES:
        for file in filter(Path.is_file, (caches / name).rglob("*")):
            if file.suffix != ".lock" and not file.name.startswith("."):
                files[f"caches/{file.relative_to(caches)}"] = file
    return files
