"""Makes a warm archive: FlashInfer's kernels anywhere, and the other caches on a GPU."""

import json
import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from archwright.core import process, progress
from archwright.core.errors import InputError
from archwright.core.scheduler import Scheduler
from archwright.engine.rules import WarmTargets, profiles_of
from archwright.engine.settings import plan_serving
from archwright.environment.layout import Runtime, locked
from archwright.environment.warm_archive import (
    CACHES,
    KERNELS,
    kernel_name,
    unpack_warm,
    write_warm,
)
from archwright.gpu.catalog import gpu_with
from archwright.gpu.facts import gpu_named
from archwright.recipe.model import Recipe
from archwright.serve.precompile import compile_ahead
from archwright.store import cache

FIRST_TOKEN = Path(__file__).with_name("probes") / "first_token.py"


@dataclass(frozen=True)
class Start:
    """Seconds from starting `vllm serve`."""

    ready: float
    first_token: float


@dataclass(frozen=True)
class Warmed:
    archive: Path
    kernels: tuple[str, ...]
    cached_files: int
    starts: dict[str, Start]


def select_warm_targets(recipe: Recipe, names: Sequence[str]) -> dict[str, WarmTargets]:
    """The entries for `names`, each of which may be a comma-separated list; by default, all."""
    table = profiles_of(recipe.engine).warm
    if not table:
        raise InputError(f"{recipe.package} {recipe.engine} has no models to warm")
    known = {re.sub(r"[\s_-]", "", name): name for name in table}
    typed = [word.strip() for name in names for word in name.split(",") if word.strip()]
    chosen = set()
    for word in typed or table:
        if not (name := known.get(re.sub(r"[\s_-]", "", word.lower()))):
            raise InputError(f"unknown model {word!r}", fix=f"Choose from {', '.join(table)}.")
        chosen.add(name)
    return {name: table[name] for name in sorted(chosen)}


def time_start(runtime: Runtime, arguments: Sequence[str], caches: Path, log: Path) -> Start:
    """Serve once with every cache under `caches`. `arguments` are those after `vllm`."""
    names = (*CACHES, "FLASHINFER_WORKSPACE_BASE", "TORCHINDUCTOR_CACHE_DIR")
    variables = {**os.environ, **{name: str(caches / name) for name in names}}
    variables.pop("DG_JIT_CACHE_DIR", None)
    result = caches / "times.json"
    caches.mkdir(parents=True, exist_ok=True)
    process.run([runtime.python, FIRST_TOKEN, result, *arguments], env=variables, log=log)
    return Start(**json.loads(result.read_text()))


def warm(
    runtime: Runtime,
    models: dict[str, WarmTargets],
    archive: Path,
    scheduler: Scheduler,
    *,
    gpu: str | None = None,
    servings: Sequence[Sequence[str]] = (),
) -> Warmed:
    """Write `archive` and add it to `runtime`.

    Each of `servings`, a model and its vLLM arguments, is started once on the GPU named `gpu`.
    """
    manifest = runtime.manifest()
    recipe, _ = locked(manifest)
    target = gpu_named(gpu or "") or gpu_with(recipe.target.capability)
    plans = [plan_serving(recipe.engine, target, words[0], words[1:]) for words in servings]
    generators = sorted({name for model in models.values() for name in model.flashinfer})
    # Kernels that the environment has are loaded, not compiled, so no start would report them.
    files = {kernel_name(file): file for file in runtime.warmed.values()}
    files |= compile_ahead(runtime, generators, scheduler)
    starts = {}
    with tempfile.TemporaryDirectory(dir=cache.area("throwaway")) as temporary:
        caches = Path(temporary)
        if plans:
            write_warm(caches / "kernels", manifest, files, tuple(models), None)
            unpack_warm(caches / "kernels", runtime, manifest)
        log = cache.area("logs") / f"warm-{recipe.name}-{os.getpid()}.log"
        for plan in plans:
            model = plan.arguments[1]
            with progress.step(f"Serving {model} once, to fill the caches"):
                starts[model] = time_start(runtime, plan.arguments, caches, log)
        files |= _filled(caches)
        write_warm(archive, manifest, files, tuple(models), gpu if plans else None)
    unpack_warm(archive, runtime, manifest)
    kernels = tuple(sorted(Path(name).stem for name in files if name.startswith(KERNELS)))
    return Warmed(archive, kernels, len(files) - len(kernels), starts)


def _filled(caches: Path) -> dict[str, Path]:
    compiled = (caches / "FLASHINFER_WORKSPACE_BASE").glob("**/cached_ops/*/*.so")
    files = {kernel_name(file): file for file in compiled}
    for name in CACHES:
        for file in filter(Path.is_file, (caches / name).rglob("*")):
            if file.suffix != ".lock" and not file.name.startswith("."):
                files[f"caches/{file.relative_to(caches)}"] = file
    return files
