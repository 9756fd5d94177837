"""The GPU, its driver and the machine around them."""

import platform
import shutil
from pathlib import Path

import psutil

from archwright.check.doctor.subject import CheckContext, Fact, Observations
from archwright.core.findings import Finding
from archwright.gpu.facts import dotted

SHARED_MEMORY = Path("/dev/shm")
MIN_SHARED_BYTES = 1 << 30


def check_gpu(subject: CheckContext) -> Observations:
    yield Fact("machine", "kernel", platform.release())
    yield Fact("machine", "glibc", platform.libc_ver()[1])
    yield Fact("machine", "memory", f"{psutil.virtual_memory().total / (1 << 30):.0f} GiB")
    for each in subject.installed_gpus:
        yield Fact("gpu", f"GPU {each.index}", f"{each.name}, {dotted(each.capability)}")
        yield Fact("gpu", "driver", each.driver)
    gpu, driver = subject.gpu, subject.driver
    if not gpu:
        yield _no_gpu(subject)
        return
    assumed = f"driver {driver.branch}" if driver else "any driver"
    yield Fact("gpu", "judged for", f"{gpu.name}, {dotted(gpu.capability)}, {assumed}")
    if not driver:
        message = f"The driver is not known; the first that suits {gpu.name} is assumed."
        yield Finding("driver-unknown", "unchecked", message, "Name it, as with --driver 580.")
    elif driver.branch < gpu.driver:
        message = f"Driver {driver.branch} does not support {gpu.name}."
        yield Finding("driver-too-old", "error", message, f"Install driver {gpu.driver} or later.")
    if others := {
        each.name for each in subject.installed_gpus if each.capability != gpu.capability
    }:
        message = f"Nothing was judged for this machine's {', '.join(sorted(others))}."
        yield Finding("other-gpus", "unchecked", message, "Run again with --gpu for each kind.")


def _no_gpu(subject: CheckContext) -> Finding:
    program = shutil.which("nvidia-smi")
    said = subject.run(program, "-L")[1].partition("\n")[0] if program else ""
    why = f"nvidia-smi says: {said or 'nothing'}" if program else "there is no nvidia-smi"
    return Finding(
        "no-gpu",
        "error",
        f"No NVIDIA GPU answers, so nothing was judged for one ({why}).",
        "Install the driver (restart after an upgrade), and start containers with --gpus all. "
        "To judge for another machine's GPU, name it, as with --gpu gb10.",
    )


def check_shared_memory(_: CheckContext) -> Observations:
    usage = shutil.disk_usage(SHARED_MEMORY) if SHARED_MEMORY.is_dir() else None
    yield Fact("machine", "/dev/shm", f"{usage.total >> 20:,} MiB" if usage else "none")
    free = usage.free if usage else 0
    if free < MIN_SHARED_BYTES:
        yield Finding(
            "shared-memory-low",
            "warning",
            f"/dev/shm has {free >> 20} MiB free; NCCL and vLLM's workers exchange data there.",
            "Start the container with --ipc=host or --shm-size=16g, or delete stale files there.",
        )
