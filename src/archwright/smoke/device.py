"""The GPU that a smoke test runs on, and the variables that its checks get."""

import os

from archwright.core.errors import ArchwrightError
from archwright.core.process import listed_environment
from archwright.gpu.arch import Arch
from archwright.gpu.catalog import dotted
from archwright.gpu.detect import InstalledGpu, all_installed_gpus, detect_gpus

_PASSED_ON = (
    *("CUDA_", "DG_", "FLASHINFER_", "HF_", "NCCL_", "NVIDIA_", "TIKTOKEN_", "TORCH", "TRITON_"),
    *("VLLM_", "XDG_CACHE_HOME", "LD_LIBRARY_PATH", "CPATH", "CC", "CXX", "MAX_JOBS"),
)
"""How the names of the user's variables that configure an engine begin."""


def require_gpus() -> list[InstalledGpu]:
    gpus = detect_gpus()
    if not gpus and all_installed_gpus():
        raise ArchwrightError("CUDA_VISIBLE_DEVICES hides every GPU, so nothing was tested")
    if not gpus:
        raise ArchwrightError(
            "this machine has no NVIDIA GPU with a working driver, so nothing was tested",
            fix="Without a GPU, use `archwright audit`, `load` and `rehearse`.",
        )
    return gpus


def choose_gpu(arch: Arch) -> InstalledGpu:
    """The first visible GPU that runs code for `arch`."""
    gpus = require_gpus()
    for gpu in gpus:
        if arch.runs_on(gpu.capability):
            return gpu
    found = ", ".join(dict.fromkeys(f"{gpu.name} ({dotted(gpu.capability)})" for gpu in gpus))
    raise ArchwrightError(
        f"code for {arch} does not run on this machine's {found}, so nothing was tested",
        fix="Leave out --arch to test the recipe for this GPU.",
    )


def engine_environment(gpu: InstalledGpu) -> dict[str, str]:
    own = {name: value for name, value in os.environ.items() if name.startswith(_PASSED_ON)}
    chosen = gpu.uuid if gpu.uuid.startswith("MIG-") else str(gpu.index)
    own.update(CUDA_DEVICE_ORDER="PCI_BUS_ID", CUDA_VISIBLE_DEVICES=chosen)
    return listed_environment(**own)
