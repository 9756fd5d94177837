"""archwright retarget"""

import time
from pathlib import Path

import click

from archwright.check.audit.targets import locate
from archwright.cli.audit_report import show_audit
from archwright.cli.options import (
    download_options,
    models_option,
    scheduler_options,
    wheel_folder_option,
)
from archwright.cli.output import duration, finish, json_option, say
from archwright.cli.sharing_options import sharing_options
from archwright.core.errors import InputError
from archwright.core.machine import CPUS, Cpu, host_cpu, parse_cpu
from archwright.core.scheduler import Scheduler
from archwright.core.text import format_size
from archwright.gpu.arch import Arch, parse_arch
from archwright.gpu.catalog import Gpu, find_gpu, gpu_with
from archwright.gpu.detect import detect_gpus
from archwright.gpu.facts import gpu_named
from archwright.retarget.wheel import Job, RetargetedWheel, retarget_wheel
from archwright.wheels.attestations import write_attestations

_FIRST_WITH_SUFFIX = 9


def _machine(name: str | None, arch_text: str | None) -> tuple[Gpu, Arch, tuple[Cpu, ...]]:
    """The GPU, the architecture to assemble for, and the CPUs that may be beside it."""
    arch = None if arch_text is None else parse_arch(arch_text)
    if gpu := (gpu_named(arch_text or "") if name is None else find_gpu(name)):
        cpus = gpu.cpus
    elif arch:
        gpu = gpu_with(arch.capability)
        cpus = tuple(dict.fromkeys(gpu.cpus + CPUS))
    elif installed := detect_gpus():
        gpu, cpus = installed[0].gpu, (host_cpu(),)
    else:
        raise InputError(
            "this machine has no NVIDIA GPU to retarget for",
            fix="Name one, such as `--gpu gb10` for DGX Spark, or `--arch 12.0a`.",
        )
    arch = arch or Arch(*gpu.capability)
    if not arch.suffix and arch.major >= _FIRST_WITH_SUFFIX:
        arch = Arch(*arch.capability, "a")
    if not arch.runs_on(gpu.capability):
        raise InputError(f"code for {arch} does not run on {gpu.name}", fix="Give just one.")
    return gpu, arch, cpus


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
@click.argument("target")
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
    target: str,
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

    TARGET is a wheel, or a requirement such as vllm==0.35.0, which is downloaded.

    \b
    Example:
      archwright retarget vllm==0.35.0 --gpu gb10
    """
    started = time.monotonic()
    chosen, architecture, cpus = _machine(gpu, arch)
    cpus = cpus if cpu is None else (parse_cpu(cpu),)
    job = Job(locate(target, cpus[0]), chosen, architecture, cpus, models, toolkit)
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
