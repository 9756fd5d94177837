"""A program that prints what NVML reports, and then what CUDA's driver library does, as JSON lines.

It runs in a process of its own, because starting the driver cannot be undone and may crash.
"""

import ctypes
import json
import uuid
from contextlib import suppress
from typing import Any

import pynvml

_INTEGRATED, _MAJOR, _MINOR = 18, 75, 76


def ask_nvml() -> dict[str, Any]:
    """The kernel's driver, and its GPUs in nvidia-smi's order."""
    pynvml.nvmlInit()
    gpus = []
    for index in range(pynvml.nvmlDeviceGetCount()):
        # One GPU that has fallen off the bus must not hide the others.
        with suppress(pynvml.NVMLError):
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            gpu = {
                "index": index,
                "name": pynvml.nvmlDeviceGetName(handle),
                "capability": pynvml.nvmlDeviceGetCudaComputeCapability(handle),
            }
            gpus.append(gpu | _identity(handle) | {"parts": _mig_instances(handle)})
    return {"driver": pynvml.nvmlSystemGetDriverVersion(), "nvml": gpus}


def _identity(handle: Any) -> dict[str, Any]:
    memory = None
    with suppress(pynvml.NVMLError):  # An integrated GPU has none to report.
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle).total
    return {"uuid": pynvml.nvmlDeviceGetUUID(handle), "memory": memory}


def _mig_instances(handle: Any) -> list[dict[str, Any]]:
    found = []
    with suppress(pynvml.NVMLError):
        for slot in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
            with suppress(pynvml.NVMLError):
                found.append(_identity(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, slot)))
    return found


def ask_cuda() -> dict[str, Any]:
    """The library's CUDA release, and its GPUs in CUDA's order; empty if it does not start."""
    cuda = ctypes.CDLL("libcuda.so.1")
    version = _number(cuda.cuDriverGetVersion)
    if cuda.cuInit(0) != 0:
        return {}
    count = _number(cuda.cuDeviceGetCount)
    return {"cuda": version, "devices": [_device(cuda, index) for index in range(count)]}


def _number(function: Any, *arguments: int) -> int:
    value = ctypes.c_int()
    function(ctypes.byref(value), *arguments)
    return value.value


def _device(cuda: ctypes.CDLL, index: int) -> dict[str, Any]:
    device = _number(cuda.cuDeviceGet, index)
    name, identity = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
    memory = ctypes.c_size_t()
    cuda.cuDeviceGetName(name, len(name), device)
    cuda.cuDeviceGetUuid(identity, device)
    cuda.cuDeviceTotalMem_v2(ctypes.byref(memory), device)
    integrated, major, minor = (
        _number(cuda.cuDeviceGetAttribute, attribute, device)
        for attribute in (_INTEGRATED, _MAJOR, _MINOR)
    )
    return {
        "index": index,
        "name": name.value.decode(errors="replace"),
        "capability": [major, minor],
        "uuid": f"GPU-{uuid.UUID(bytes=identity.raw)}",
        "memory": None if integrated else memory.value,
    }


if __name__ == "__main__":
    for ask in (ask_nvml, ask_cuda):
        with suppress(pynvml.NVMLError, OSError, AttributeError):
            print(json.dumps({"answer": ask()}), flush=True)  # noqa: T201
