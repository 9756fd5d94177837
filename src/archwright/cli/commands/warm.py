"""archwright warm"""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import click

from archwright.cli.options import download_options, scheduler_options
from archwright.cli.output import finish, json_option, say
from archwright.core.errors import InputError
from archwright.core.files import remove, sha256_file
from archwright.core.machine import host_cpu
from archwright.core.scheduler import Scheduler
from archwright.core.text import counted, format_size, listed
from archwright.engine.settings import model_name
from archwright.environment.create import make_runtime
from archwright.environment.layout import Runtime, find_runtime, locked
from archwright.environment.warm_archive import archive_name, require_archive_place
from archwright.gpu.catalog import gpus_for
from archwright.gpu.detect import detect_gpus
from archwright.rehearse import find_hardware
from archwright.rehearse.report import short_module_name
from archwright.serve.request import Request
from archwright.serve.warm import select_warm_targets, warm
from archwright.serve.warm_model import warm_model
from archwright.store import cache
from archwright.wheels.official import describe_wheel


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text) or [""]
    except ValueError as error:
        raise InputError(f"cannot read --serve {text!r}: {error}") from None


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


@click.command("warm")
@click.argument("model", required=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[-- VLLM_ARGUMENTS]")
@click.option("--gpu", "target", help="The GPU to warm MODEL for.  [default: the wheel's]")
@click.option("--models", multiple=True, help="Without MODEL: gpt-oss,qwen-vl  [default: all]")
@click.option(
    "--venv",
    type=click.Path(path_type=Path),
    help="The environment to warm.  [default: that of the vllm on PATH, or vllm-env]",
)
@click.option(
    "--wheel",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Only make the archive, for this wheel; it may be for another CPU.",
)
@click.option(
    "--serve",
    "served",
    multiple=True,
    metavar='"MODEL [ARGUMENTS]"',
    help="What to start on the GPU; may be repeated.  [default: a checkpoint of each of --models]",
)
@click.option("--no-gpu", is_flag=True, help="Start nothing on this machine's GPU.")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    default=Path(),
    help="The archive, or a folder for it.  [default: here]",
)
@scheduler_options
@download_options
@json_option
def command(
    model: str | None,
    arguments: tuple[str, ...],
    target: str | None,
    models: tuple[str, ...],
    venv: Path | None,
    wheel: Path | None,
    served: tuple[str, ...],
    no_gpu: bool,
    out: Path,
    scheduler: Scheduler,
    as_json: bool,
) -> None:
    """Compile now what vLLM would compile at first use.

    MODEL is started on a virtual GPU, and the kernels that it asks for are compiled. That needs
    neither a GPU nor the weights. Without MODEL, FlashInfer's sampler is compiled, and each --serve
    is started once on this machine's GPU, which also fills the cache of torch.compile.

    The result is added to the environment, and written as an archive for `install --warm` and
    `image --warm`.

    \b
    Example:
      archwright warm Qwen/Qwen3-30B-A3B -- --kv-cache-dtype fp8
    """
    if (wheel and venv) or (served and no_gpu):
        raise InputError("--wheel cannot go with --venv, nor --serve with --no-gpu")
    if (model is not None and (models or served)) or (target and model is None):
        raise InputError("MODEL cannot go with --models or --serve, and --gpu needs MODEL")
    manifest = describe_wheel(wheel, target) if wheel else find_runtime(venv).manifest()
    recipe, lock = locked(manifest)
    gpus = detect_gpus() if lock.cpu == host_cpu() and not no_gpu else []
    gpu = next((gpu.name for gpu in gpus if recipe.target.runs_on(gpu.capability)), None)
    archive = out if out.suffix and not out.is_dir() else out / archive_name(manifest)
    require_archive_place(archive)
    if model is not None:
        request = Request(model_name(model), arguments)
        hardware, gpu = find_hardware(target or gpu or gpus_for(recipe.target)[0].id), None
        if not recipe.target.runs_on(hardware.gpu.capability):
            raise InputError(f"the wheel is for {recipe.arch}, not for {hardware.gpu.name}")
        with _environment(wheel, venv, recipe.arch) as runtime:
            done = warm_model(runtime, request, hardware, archive, scheduler)
    else:
        chosen = select_warm_targets(recipe, models)
        if served and not gpu:
            raise InputError(f"--serve needs a GPU that runs {recipe.arch} on {lock.cpu}")
        texts = served or [each.checkpoint for each in chosen.values()]
        servings = [_words(text) for text in texts] if gpu else []
        with _environment(wheel, venv, recipe.arch) as runtime:
            done = warm(runtime, chosen, archive, scheduler, gpu=gpu, servings=servings)

    def show() -> None:
        say(f"FlashInfer modules for {recipe.arch}: {listed(map(short_module_name, done.kernels))}")
        say(f"Other caches: {counted(done.cached_files, 'file')}")
        if not gpu:
            say("No GPU was used, so torch.compile and the autotuners still run at a first start.")
        say(f"Wrote {archive} ({format_size(archive.stat().st_size)})")

    finish({"ok": True, "gpu": gpu, **asdict(done)}, as_json, show)
