"""Loads the stand-in libraries, and asks the virtual GPU over their connection."""

import ctypes
import json
import os
import sys
from types import FrameType
from typing import Any

_FAULT, _READ = 1, 2

# Once these are loaded, whatever asks for NVIDIA's libraries by name gets them.
libraries = {
    path.rpartition("/")[2]: ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    for path in os.environ["ARCHWRIGHT_STAND_INS"].split(":")
}
_core = libraries["libarchwright_gpu.so"]
_core.gpu_ask_text.restype = ctypes.c_char_p
readers: list[tuple[int, Any]] = []
"""Identifies the engine's frame that last read device memory, and then its caller."""


def ask(request: str) -> list[int]:
    return [int(word) for word in _core.gpu_ask_text(request.encode()).split()]


def is_engine_frame(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return "/_archwright" not in file and "/torch/" not in file


def place_of(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename.rpartition('-packages/')[2]}:{frame.f_code.co_name}"


def _engine_frames(most: int) -> list[FrameType]:
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe()
    while frame and len(frames) < most:
        if is_engine_frame(frame):
            frames.append(frame)
        frame = frame.f_back
    return frames


def engine_stack() -> list[str]:
    """Where the engine is now, innermost first."""
    return [place_of(frame) for frame in _engine_frames(40)]


def _observe(what: int) -> None:
    if what == _READ:
        readers[:] = [(id(frame), frame.f_code) for frame in _engine_frames(2)]
    elif what == _FAULT:
        places = engine_stack()
        sys.stderr.write(f"archwright: the virtual GPU objects, in {' < '.join(places[:6])}\n")
        ask(f"where {json.dumps(places)}")


def note_read() -> None:
    """The engine has read a value that may be made up."""
    _observe(_READ)


_observer = ctypes.CFUNCTYPE(None, ctypes.c_int)(_observe)


def observe(on: bool) -> None:
    """Python cannot be called back once it has begun to shut down."""
    _core.gpu_set_observer(_observer if on else None)
