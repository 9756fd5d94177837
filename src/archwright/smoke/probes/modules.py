"""Hands every module of the engine's libraries to the driver, with its PTX compiler off."""

import ctypes
import os
from collections import Counter
from pathlib import Path
from typing import TypedDict

from .verdict import Failure, require


class ModulePlace(TypedDict):
    library: str
    offset: int
    size: int
    code: str | None
    """What its headers offer this GPU, in words; None if it is for other GPUs alone."""


class DriverLibrary:
    def __init__(self) -> None:
        # The driver reads these when it starts. Its cache could hold PTX that it compiled earlier.
        os.environ.update(
            CUDA_DISABLE_PTX_JIT="1", CUDA_CACHE_DISABLE="1", CUDA_MODULE_LOADING="EAGER"
        )
        self._cuda = ctypes.CDLL("libcuda.so.1")
        device, context = ctypes.c_int(), ctypes.c_void_p()
        self._call("cuInit", 0)
        self._call("cuDeviceGet", ctypes.byref(device), 0)
        self._call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        self._call("cuCtxSetCurrent", context)

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._cuda, name)(*arguments):
            raise Failure(f"{name} failed: {self.explain(status)}")

    def explain(self, status: int) -> str:
        text = ctypes.c_char_p()
        self._cuda.cuGetErrorString(status, ctypes.byref(text))
        return f"{(text.value or b'unknown error').decode()} (CUDA error {status})"

    def try_to_load(self, image: bytes) -> int:
        handle = ctypes.c_void_p()
        status: int = self._cuda.cuModuleLoadData(ctypes.byref(handle), image)
        if not status:
            self._call("cuModuleUnload", handle)
        return status


def load_all(modules: list[ModulePlace]) -> str:
    driver = DriverLibrary()
    loaded = 0
    faults: Counter[str] = Counter()
    for module in modules:
        library = Path(module["library"])
        with library.open("rb") as stream:
            stream.seek(module["offset"])
            status = driver.try_to_load(stream.read(module["size"]))
        if not status:
            loaded += 1
        elif module["code"]:
            faults[f"{library.name} with {module['code']}: {driver.explain(status)}"] += 1
    listed = "; ".join(f"{count} of {fault}" for fault, count in faults.most_common())
    failed = sum(faults.values())
    require(not failed, f"{failed} modules do not load as machine code ({loaded} do): {listed}")
    require(loaded, f"none of the {len(modules)} modules has code for this GPU")
    others = len(modules) - loaded
    return f"{loaded} modules load with the PTX compiler off; {others} are for other GPUs"
