"""Runs a case of kernels on a Hopper GPU that is shown as another, and tells whose code ran."""

import json
import os
from pathlib import Path

import torch

from . import operators
from .verdict import require

_COPIES = ("Memcpy", "Memset")


def compare(
    case: str, extensions: list[str], capability: list[int], ptxas: str, bundle: str, output: str
) -> str:
    """`output` gets the names of the kernels that ran as Hopper's own code."""
    require(torch.cuda.is_available(), f"torch {torch.__version__} sees no GPU")
    seen = list(torch.cuda.get_device_capability())
    require(seen == capability, f"torch {torch.__version__} still sees capability {seen}")
    compiled = Path(output).with_name("lowered.txt")
    compiled.touch()
    if not extensions:
        _lower_triton(ptxas, compiled)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        summary = operators.compare(case, extensions)
    on_gpu = (e for e in profile.events() if e.device_type == torch.autograd.DeviceType.CUDA)
    ran = {event.name for event in on_gpu if not event.name.startswith(_COPIES)}
    names = json.loads(Path(bundle).read_text())["kernels"] + compiled.read_text().split()
    lowered = ran & {*names, *map(torch._C._demangle, names)}
    Path(output).write_text(json.dumps(sorted(ran - lowered)))
    require(lowered, "the results match, but the profiler saw no lowered kernel run")
    return f"{summary}; lowered kernels: {len(lowered)}"


def _lower_triton(ptxas: str, names: Path) -> None:
    from triton import knobs

    os.environ["ARCHWRIGHT_PTXAS"] = knobs.nvidia.ptxas_blackwell.path
    os.environ["ARCHWRIGHT_LOWERED_KERNELS"] = str(names)
    os.environ["TRITON_PTXAS_BLACKWELL_PATH"] = ptxas
