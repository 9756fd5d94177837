"""Warms an environment: for a model on a virtual GPU, or by real starts on this machine's."""

import os
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from archwright.core import progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.files import remove, sha256_file
from archwright.core.machine import host_cpu
from archwright.core.model_names import find_name, short_name
from archwright.core.scheduler import Scheduler
from archwright.engine.arguments import Words
from archwright.engine.request import ModelRequest, read_request
from archwright.engine.rules import WarmTargets, profiles_of
from archwright.environment.create import make_runtime
from archwright.environment.find import find_runtime
from archwright.environment.layout import Runtime, locked
from archwright.environment.warm_archive import KERNELS, WarmIndex, archive_name, kernel_name
from archwright.gpu.catalog import find_driver, gpus_for
from archwright.gpu.facts import facts
from archwright.gpu.target import Target, choose_target, own_target
from archwright.recipe.model import Recipe
from archwright.rehearse.compiling import compile_generated
from archwright.rehearse.engine import engine_in
from archwright.rehearse.served import Effort, rehearse_request, settings_as_served
from archwright.store import cache
from archwright.warm.archives import grow, require_growable
from archwright.warm.modules import modules_of
from archwright.warm.starts import Start, compiled_in, time_start
from archwright.wheels.named import locate
from archwright.wheels.official import describe_wheel


@dataclass(frozen=True)
class WarmOptions:
    words: Words = ()
    """A model and its arguments, to warm on a virtual GPU."""
    gpu: str | None = None
    families: Words = ()
    served: Words = ()
    """Each is a model and its arguments in one text, to start on this machine's GPU."""
    use_gpu: bool = True
    venv: Path | None = None
    wheel: str | None = None
    out: Path = Path()


@dataclass(frozen=True)
class Warmed:
    archive: Path
    arch: str
    kernels: Words
    cached_files: int
    gpu: str | None = None
    """The real GPU that was used, if any."""
    starts: dict[str, Start] = field(default_factory=dict)


def warm(options: WarmOptions, scheduler: Scheduler) -> Warmed:
    """Add to the archive, and to the environment unless a wheel was named."""
    wheel = None if options.wheel is None else locate(options.wheel, host_cpu())
    manifest = (
        describe_wheel(wheel, options.gpu) if wheel else find_runtime(options.venv).manifest()
    )
    recipe, lock = locked(manifest)
    own = own_target(recipe.target) if options.use_gpu and lock.cpu == host_cpu() else None
    out = options.out
    archive = out if out.suffix and not out.is_dir() else out / archive_name(manifest)
    require_growable(archive, manifest)
    starts: dict[str, Start] = {}
    if options.words:
        target, request = _virtual(recipe, options.gpu, own), read_request(options.words)
        request.require_files()
        with _environment(wheel, options.venv, recipe.arch) as runtime:
            files = _for_model(runtime, request, target, scheduler)
            index = grow(archive, runtime, files, [short_name(request.model)], None)
    else:
        families = _families(recipe, options.families)
        if options.served and not own:
            raise InputError(f"--serve needs a GPU that runs {recipe.arch} on {lock.cpu}")
        texts = options.served or [family.checkpoint for family in families.values()]
        requests = [read_request(_split(text)) for text in texts] if own else []
        with _environment(wheel, options.venv, recipe.arch) as runtime:
            generators = sorted({name for each in families.values() for name in each.flashinfer})
            modules = compile_generated(
                engine_in(runtime.folder), recipe.arch, generators, scheduler
            )
            index = grow(archive, runtime, {kernel_name(m): m for m in modules}, [*families], None)
            for request in requests:
                assert own
                starts[request.model], index = _by_starting(runtime, request, own, archive)
    kernels = tuple(sorted(Path(name).stem for name in index.files if name.startswith(KERNELS)))
    gpu = own.card if own and starts else None
    return Warmed(archive, recipe.arch, kernels, len(index.files) - len(kernels), gpu, starts)


def _virtual(recipe: Recipe, name: str | None, own: Target | None) -> Target:
    """The newest driver accepts any wheel's PTX, and what is compiled does not depend on it."""
    target = own if own and not name else choose_target(name or gpus_for(recipe.target)[0].id)
    if not recipe.target.runs_on(target.gpu.capability):
        raise InputError(f"the wheel is for {recipe.arch}, not for {target.gpu.name}")
    return replace(target, driver=find_driver(facts().drivers[-1].branch))


def _for_model(
    runtime: Runtime, request: ModelRequest, target: Target, scheduler: Scheduler
) -> dict[str, Path]:
    engine = engine_in(runtime.folder)
    effort = Effort(tries=0, fresh=True, compile_all=True, scheduler=scheduler)
    result = rehearse_request(request, engine, target, effort).final
    if not result.ok:
        message = f"the model did not start: {result.error}"
        raise ArchwrightError(message, fix=result.fix, log=Path(result.log))
    caches = {f"caches/{name}": Path(path) for name, path in result.cache_files.items()}
    return {kernel_name(module): module for module in modules_of(result)} | caches


def _by_starting(
    runtime: Runtime, request: ModelRequest, target: Target, archive: Path
) -> tuple[Start, WarmIndex]:
    # torch.compile's cache goes by the arguments, so they must be exactly those of `serve`.
    settings = settings_as_served(request, runtime, runtime.record().version, target)
    log = cache.area("logs") / f"warm-{os.getpid()}.log"
    with tempfile.TemporaryDirectory(dir=cache.area("throwaway")) as caches:
        with progress.step(f"Serving {request.model} once, to fill the caches"):
            start = time_start(runtime, settings, Path(caches), log)
        return start, grow(archive, runtime, compiled_in(Path(caches)), [], target.card)


def _families(recipe: Recipe, names: Sequence[str]) -> dict[str, WarmTargets]:
    """The entries for `names`, each of which may be a comma-separated list; by default, all."""
    if not (table := profiles_of(recipe.engine).warm):
        raise InputError(f"{recipe.package} {recipe.engine} has no models to warm")
    chosen = set()
    for word in [word for name in names for word in name.split(",") if word.strip()] or table:
        if not (name := find_name(word, table)):
            raise InputError(
                f"unknown model {word.strip()!r}", fix=f"Choose from {', '.join(table)}."
            )
        chosen.add(name)
    return {name: table[name] for name in sorted(chosen)}


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise InputError(f"cannot read --serve: {error}") from None


@contextmanager
def _environment(wheel: Path | None, venv: Path | None, arch: str) -> Iterator[Runtime]:
    if not wheel:
        yield find_runtime(venv)
        return
    # With the same path each time, an interrupted compile finds its objects again.
    folder = cache.area("throwaway") / f"warm-{sha256_file(wheel)[:16]}"
    with cache.exclusive(folder):
        try:
            remove(folder)
            yield make_runtime(wheel, folder, arch=arch)
        finally:
            remove(folder)
