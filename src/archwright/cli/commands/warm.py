"""archwright warm"""

from dataclasses import asdict
from pathlib import Path

import click

from archwright.cli.options import download_options, scheduler_options, venv_option
from archwright.cli.output import finish, json_option, say
from archwright.core.errors import InputError
from archwright.core.scheduler import Scheduler
from archwright.core.text import counted, format_size, listed
from archwright.rehearse.report import short_module_name
from archwright.warm.warming import WarmOptions, warm


@click.command("warm")
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="[MODEL [-- VLLM_ARGUMENTS]]")
@click.option("--gpu", help="The GPU to warm MODEL for.  [default: the wheel's]")
@click.option("--models", multiple=True, help="Without MODEL: gpt-oss,qwen-vl  [default: all]")
@venv_option
@click.option("--wheel", help="Only make the archive, for this wheel; it may be for another CPU.")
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
    words: tuple[str, ...],
    gpu: str | None,
    models: tuple[str, ...],
    venv: Path | None,
    wheel: str | None,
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

    The result is added to the environment, and to an archive for `install --warm` and
    `image --warm`.

    \b
    Example:
      archwright warm Qwen/Qwen3-30B-A3B -- --kv-cache-dtype fp8
    """
    if (wheel and venv) or (served and no_gpu):
        raise InputError("--wheel cannot go with --venv, nor --serve with --no-gpu")
    if (words and (models or served)) or (gpu and not words):
        raise InputError("MODEL cannot go with --models or --serve, and --gpu needs MODEL")
    done = warm(WarmOptions(words, gpu, models, served, not no_gpu, venv, wheel, out), scheduler)

    def show() -> None:
        say(f"FlashInfer modules for {done.arch}: {listed(map(short_module_name, done.kernels))}")
        say(f"Other caches: {counted(done.cached_files, 'file')}")
        if not done.gpu:
            say("No GPU was used, so torch.compile and the autotuners still run at a first start.")
        say(f"Wrote {done.archive} ({format_size(done.archive.stat().st_size)})")

    finish({"ok": True, **asdict(done)}, as_json, show)
