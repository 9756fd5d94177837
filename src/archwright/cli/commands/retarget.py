"""archwright retarget"""

import time
from pathlib import Path

import click

from archwright.builder.new_release import recipe_for_wheel
from archwright.cli.audit_report import show_audit
from archwright.cli.options import (
    download_options,
    models_option,
    scheduler_options,
    wheel_folder_option,
)
from archwright.cli.output import duration, finish, json_option, say
from archwright.cli.sharing_options import sharing_options
from archwright.core.scheduler import Scheduler
from archwright.core.text import format_size
from archwright.gpu.target import choose_target
from archwright.recipe.catalog import parse_release
from archwright.retarget.wheel import RetargetedWheel, RetargetJob, retarget_wheel
from archwright.store import cache
from archwright.wheels.attestations import write_attestations
from archwright.wheels.named import locate


def _show(made: RetargetedWheel, seconds: float) -> None:
    show_audit(made.audit)
    fates = made.fates
    modules = (
        f"{fates['assembled']} assembled ({made.cached} from the cache), {fates['native']} already "
        f"native, {fates['pruned']} pruned, {fates['foreign']} for other GPUs dropped"
    )
    size = format_size(made.path.stat().st_size)
    say(f"\n{made.path}")
    rows = {"size": size, "sha256": made.sha256, "modules": modules, "time": duration(seconds)}
    for name, value in rows.items():
        say(f"  {name:8} {value}")
    if not made.manifest.lock:
        say("No recipe pins the original for this GPU, so install this wheel with pip.")


@click.command("retarget")
@click.argument("target", required=False)
@click.option("--engine", help="The vLLM release, in place of TARGET.")
@click.option("--gpu", help="gb10, thor, b200, b300, rtx5090, h100, ...  [default: this machine's]")
@click.option("--arch", help="Any architecture instead of a GPU, such as 12.0f or sm_89.")
@click.option("--cpu", help="aarch64 or x86_64.  [default: the one beside that GPU]")
@models_option
@click.option(
    "--toolkit",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A CUDA toolkit's folder.  [default: download the one that wrote the PTX]",
)
@wheel_folder_option
@scheduler_options
@download_options
@sharing_options
@json_option
def command(
    target: str | None,
    engine: str | None,
    gpu: str | None,
    arch: str | None,
    cpu: str | None,
    models: tuple[str, ...],
    toolkit: Path | None,
    out: Path,
    scheduler: Scheduler,
    as_json: bool,
) -> None:
    """Make a native wheel from an official one, with no C++ compile. Run it again to resume.

    TARGET is a wheel, or a requirement such as vllm==0.36.0, which is downloaded.

    \b
    Example:
      archwright retarget vllm==0.36.0 --gpu gb10
      archwright retarget --engine 0.35.0 --gpu gb10
    """
    started = time.monotonic()
    if (target is None) == (engine is None):
        raise click.UsageError("give either a TARGET, such as vllm==0.36.0, or --engine RELEASE")
    chosen = choose_target(gpu, arch, cpu=cpu)
    typed = f"vllm=={parse_release(str(engine))}" if target is None else target
    source = locate(typed, chosen.cpus[0])
    downloaded = source.is_relative_to(cache.cache_root())
    recipe = recipe_for_wheel(source, chosen.native_arch, chosen.cpus[0]) if downloaded else None
    job = RetargetJob(source, chosen.gpu, chosen.native_arch, chosen.cpus, models, toolkit, recipe)
    made = retarget_wheel(job, out, scheduler)
    attestations = write_attestations(made.path)
    seconds, costs = time.monotonic() - started, scheduler.measured.values()
    result = {
        **made.audit.to_json(),
        "wheel": made.path,
        "sha256": made.sha256,
        "size": made.path.stat().st_size,
        "version": made.manifest.version,
        "attestations": attestations,
        "retargeted": made.fates,
        "cached": made.cached,
        "omitted": made.manifest.omitted,
        "assembler": made.assembler,
        "seconds": round(seconds, 1),
        "jobs": len(costs),
        "cpu_seconds": round(sum(cost.seconds for cost in costs), 1),
        "peak_bytes": max((cost.memory for cost in costs), default=0),
    }
    finish(result, as_json, lambda: _show(made, seconds), ok=made.audit.ok)
