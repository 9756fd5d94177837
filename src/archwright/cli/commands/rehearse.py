"""archwright rehearse"""

from dataclasses import replace
from pathlib import Path

import click

from archwright.cli.options import download_options, engine_option, fast_option, parse_size
from archwright.cli.output import finish, json_option
from archwright.cli.rehearsal_report import show_rehearsal
from archwright.cli.speed_report import show_speed, speed_json
from archwright.core.errors import InputError
from archwright.engine.arguments import masked
from archwright.engine.command_line import split_model
from archwright.engine.request import read_request
from archwright.gpu.target import FIRST_DRIVER, choose_target
from archwright.rehearse import record_evidence
from archwright.rehearse.find_engine import find_engine
from archwright.rehearse.rehearsal import TRIES
from archwright.rehearse.served import Effort, rehearse_request
from archwright.wheels.choose import WheelQuery

_TRUST = "--trust-remote-code"


@click.command(
    "rehearse",
    epilog="Example: archwright rehearse openai/gpt-oss-120b --gpu gb10 -- --kv-cache-dtype fp8",
)
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="MODEL [-- VLLM_ARGUMENTS]")
@click.option("--gpu", help="gb10, thor, rtx5090, b200, ...  [default: this machine's]")
@click.option(
    "--driver", help=f"Such as 595.  [default: {FIRST_DRIVER}, or without --gpu this machine's]"
)
@click.option("--gpu-memory", help="Another amount than the GPU usually has, such as 64GiB.")
@click.option("--wheel", help="A wheel, or vllm==X.  [default: ours, or else the official one]")
@engine_option
@click.option("--cpu", help="The CPU of the wheel to choose: aarch64 or x86_64.")
@click.option("--venv", type=click.Path(path_type=Path), help="An environment that has vLLM.")
@click.option("--plain", is_flag=True, help="Take vLLM's defaults, not the settings of `serve`.")
@fast_option
@click.option(_TRUST, "trust", is_flag=True, help="Run the model's own Python code.")
@click.option("--compile-all", is_flag=True, help="Wait for long compiles too.")
@click.option(
    "--tries",
    type=click.IntRange(min=0),
    default=TRIES,
    show_default=True,
    help="How many other settings to try after a failure.",
)
@click.option("--timeout", type=click.IntRange(min=1), help="Seconds for each rehearsal.")
@click.option("--fresh", is_flag=True, help="Rehearse again, even if the cache has the answer.")
@download_options
@json_option
def command(
    words: tuple[str, ...],
    gpu: str | None,
    driver: str | None,
    gpu_memory: str | None,
    wheel: str | None,
    engine: str | None,
    cpu: str | None,
    venv: Path | None,
    plain: bool,
    fast: bool,
    trust: bool,
    compile_all: bool,
    tries: int,
    timeout: int | None,
    fresh: bool,
    as_json: bool,
) -> None:
    """Learn whether a model would start on a GPU, without the GPU.

    The real vLLM takes MODEL through loading, compiling and a few requests on a virtual GPU, and
    every kernel launch is judged. MODEL is a name on Hugging Face, a folder or a community
    recipe; config.json is enough, and no weights are read. This proves that kernels resolve,
    compile and fit. It computes no number. The exit status is 0 only for the verdict `runs`.
    """
    if plain and fast:
        raise InputError("--plain and --fast ask for different settings; give only one")
    memory = parse_size(gpu_memory) if gpu_memory else None
    target = choose_target(gpu, driver=driver, cpu=cpu, memory=memory)
    card, query = target.hardware.id, WheelQuery(wheel, engine)
    request = replace(read_request(words + (_TRUST,) * trust), fast=fast)
    request.require_files()
    effort = Effort(tries, fresh, compile_all, timeout)
    done = rehearse_request(request, find_engine(target, query, venv), target, effort, plain=plain)
    if not (plain or fast or request.arguments or target.memory):
        record_evidence(done.case, done.first)

    named = {"gpu": gpu and card, "driver": driver, "gpu-memory": gpu_memory, "wheel": wheel}
    named |= {"engine": engine, "cpu": cpu, "venv": str(venv or "")}
    model, arguments = split_model(words + (_TRUST,) * trust)
    again = ["archwright", "rehearse", model, *["--plain"] * plain, *["--fast"] * fast]
    again += [word for name, value in named.items() if value for word in (f"--{name}", value)]
    again += ["--", *masked(arguments)]
    result = done.first

    def show() -> None:
        show_rehearsal(result, again)
        show_speed(done.settings)

    finish(result.to_json() | speed_json(done.settings), as_json, show, ok=result.ok)
