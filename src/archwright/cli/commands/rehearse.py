"""archwright rehearse"""

from pathlib import Path

import click

from archwright.cli.options import download_options, parse_size
from archwright.cli.output import finish, json_option
from archwright.cli.rehearsal_report import show_rehearsal
from archwright.core.errors import InputError
from archwright.core.machine import parse_cpu
from archwright.core.secrets import mask
from archwright.engine.arguments import options_in
from archwright.engine.hub import small_files
from archwright.gpu.catalog import find_driver
from archwright.gpu.detect import detect_gpus
from archwright.rehearse import Case, find_hardware, record_evidence, rehearse
from archwright.rehearse.find_engine import find_engine
from archwright.rehearse.rehearsal import TRIES
from archwright.serve.request import as_served

_DRIVER = 580
"""The first for CUDA 13, and the one that DGX Spark comes with."""
_TRUST = "--trust-remote-code"


@click.command(
    "rehearse",
    epilog="Example: archwright rehearse openai/gpt-oss-120b --gpu gb10 -- --kv-cache-dtype fp8",
)
@click.argument("model")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[-- VLLM_ARGUMENTS]")
@click.option("--gpu", help="gb10, thor, rtx5090, b200, ...  [default: this machine's]")
@click.option(
    "--driver", help=f"Such as 595.  [default: {_DRIVER}, or without --gpu this machine's]"
)
@click.option("--gpu-memory", help="Another amount than the GPU usually has, such as 64GiB.")
@click.option("--wheel", help="A wheel, or vllm==X.  [default: ours, or else the official one]")
@click.option("--cpu", help="The CPU of the wheel to choose: aarch64 or x86_64.")
@click.option("--venv", type=click.Path(path_type=Path), help="An environment that has vLLM.")
@click.option("--plain", is_flag=True, help="Take vLLM's defaults, not the settings of `serve`.")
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
    model: str,
    arguments: tuple[str, ...],
    gpu: str | None,
    driver: str | None,
    gpu_memory: str | None,
    wheel: str | None,
    cpu: str | None,
    venv: Path | None,
    plain: bool,
    trust: bool,
    compile_all: bool,
    tries: int,
    timeout: int | None,
    fresh: bool,
    as_json: bool,
) -> None:
    """Learn whether a model would start on a GPU, without the GPU.

    The real vLLM takes MODEL through loading, compiling and a few requests on a virtual GPU, and
    every kernel launch is judged. MODEL is a name on Hugging Face or a folder; config.json is
    enough, and no weights are read. This proves that kernels resolve, compile and fit. It computes
    no number. The exit status is 0 only for the verdict `runs`.
    """
    if gpu is None:
        if not (found := detect_gpus()):
            raise InputError("this machine has no NVIDIA GPU", fix="Name one, such as --gpu gb10.")
        gpu, driver = found[0].name, driver or str(found[0].loaded_driver.branch)
    hardware = find_hardware(gpu, parse_size(gpu_memory) if gpu_memory else None)
    branch = find_driver(driver or max(_DRIVER, hardware.gpu.driver))
    arguments += (_TRUST,) * trust
    files = small_files(model, options_in(arguments))
    engine = find_engine(hardware.gpu, wheel, venv, parse_cpu(cpu) if cpu else None)
    case = Case(engine, files, hardware, branch, arguments, compile_all, timeout)
    case = case if plain else as_served(case)
    result = rehearse(case, tries=tries, fresh=fresh)
    if not (plain or arguments or gpu_memory):
        record_evidence(case, result)

    again = ["archwright", "rehearse", files.name, "--gpu", hardware.id]
    named = {"driver": driver, "gpu-memory": gpu_memory, "wheel": wheel, "cpu": cpu, "venv": venv}
    again += [word for name, value in named.items() if value for word in (f"--{name}", str(value))]
    again += [*["--plain"] * plain, "--", *arguments]
    shown = result.to_json() | {"arguments": [mask(word) for word in result.arguments]}
    finish(shown, as_json, lambda: show_rehearsal(result, again), ok=result.ok)
