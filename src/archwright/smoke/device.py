"""The variables that put a smoke test's checks on its GPU."""

import os

from archwright.core.process import listed_environment
from archwright.gpu.detect import InstalledGpu

_PASSED_ON = (
    *("CUDA_", "DG_", "FLASHINFER_", "HF_", "NCCL_", "NVIDIA_", "TIKTOKEN_", "TORCH", "TRITON_"),
    *("VLLM_", "XDG_CACHE_HOME", "LD_LIBRARY_PATH", "CPATH", "CC", "CXX", "MAX_JOBS"),
)
"""How the names of the user's variables that configure an engine begin."""


def engine_environment(gpu: InstalledGpu) -> dict[str, str]:
    own = {name: value for name, value in os.environ.items() if name.startswith(_PASSED_ON)}
    chosen = gpu.uuid if gpu.uuid.startswith("MIG-") else str(gpu.index)
    own.update(CUDA_DEVICE_ORDER="PCI_BUS_ID", CUDA_VISIBLE_DEVICES=chosen)
    return listed_environment(**own)
