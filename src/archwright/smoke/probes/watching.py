"""Tells which kernels ran, and, where a Hopper GPU is shown as another, whose code they were."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from ...environment.probes.lowered import HOPPER_KERNELS, KERNELS_VARIABLE
from .verdict import require

_COPIES = ("Memcpy", "Memset")


@contextmanager
def watching() -> Iterator[list[str]]:
    """After the block, the list holds the names of the kernels and of CUDA's calls."""
    ran: list[str] = []
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        yield ran
        torch.cuda.synchronize()
    events = profile.profiler.kineto_results.events()
    ran += sorted({event.name() for event in events})
    sys.stdout.writelines(f"ran: {name[:400]}\n" for name in ran)
    if is_lowered():
        on_gpu = (e for e in events if e.device_type() == torch.autograd.DeviceType.CUDA)
        _list_hoppers_own(
            {event.name() for event in on_gpu if not event.name().startswith(_COPIES)}
        )


def is_lowered() -> bool:
    return KERNELS_VARIABLE in os.environ


def _list_hoppers_own(kernels: set[str]) -> None:
    capability = torch.cuda.get_device_capability()
    require(capability[0] == 12, f"torch {torch.__version__} still sees capability {capability}")
    names = Path(os.environ[KERNELS_VARIABLE]).read_text().split()
    own = kernels - {*names, *map(torch._C._demangle, names)}
    Path(sys.argv[1]).with_name(HOPPER_KERNELS).write_text(json.dumps(sorted(own)))
    require(own < kernels, "the profiler saw no lowered kernel run")
