"""Makes the machine around the virtual GPU look as it would."""

import ctypes
from typing import Any

from ...environment.hook.imports import wrap
from .device import ask, libraries
from .patching import on_import


@on_import("psutil")
def _share_memory_with_an_integrated_gpu(psutil: Any) -> None:
    @wrap(psutil, "virtual_memory")
    def _(original: Any) -> Any:
        total, free = ask("host")
        if not total:
            return original()
        used = total - free
        share = 100 * used / total
        return original()._replace(total=total, available=free, free=free, used=used, percent=share)


@on_import("cuda.bindings.runtime")
def _answer_the_python_bindings(runtime: Any) -> None:
    """They hold a copy of the CUDA runtime. Any other function of theirs ends in `unknown`."""
    stand_in = next(library for name, library in libraries.items() if "cudart" in name)

    def giving_a_number(name: str) -> Any:
        def call(*arguments: Any) -> tuple[Any, int]:
            number = ctypes.c_int()
            error = stand_in[name](ctypes.byref(number), *map(int, arguments))
            return runtime.cudaError_t(error), number.value

        return call

    def giving_a_status(name: str) -> Any:
        def call(*arguments: Any) -> tuple[Any]:
            words = (ctypes.c_void_p(int(argument)) for argument in arguments)
            return (runtime.cudaError_t(stand_in[name](*words)),)

        return call

    for name in ("GetDevice", "GetDeviceCount", "DeviceGetAttribute", "DriverGetVersion"):
        setattr(runtime, f"cuda{name}", giving_a_number(f"cuda{name}"))
    for name in ("SetDevice", "GetLastError", "LibraryUnload", "StreamSynchronize"):
        setattr(runtime, f"cuda{name}", giving_a_status(f"cuda{name}"))
