"""Adjusts vLLM as it is imported, however it was started: a command, an image or a script."""

import functools
import importlib
import importlib.util
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

_RESERVE = "ARCHWRIGHT_MEMORY_RESERVE"
_GUARDED = "ARCHWRIGHT_GUARDED"


class AfterImport:
    """An entry for `sys.meta_path` that calls a function on a module once it has been loaded."""

    def __init__(self, actions: Mapping[str, Callable[[ModuleType], None]]) -> None:
        self._actions = dict(actions)

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if not (action := self._actions.pop(name, None)):
            return None
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._actions[name] = action
        if spec and spec.loader:
            load = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                load(module)
                action(module)

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def limit_memory(shares: Mapping[str, float], module: ModuleType) -> None:
    """On a GPU that shares the CPU's memory, set a default share and start the guard."""
    create = module.EngineArgs.create_engine_config

    @functools.wraps(create)
    def create_engine_config(self: Any, *arguments: Any, **keywords: Any) -> Any:
        # This asks NVML. Asking CUDA here would keep vLLM from forking its workers.
        found = importlib.import_module("vllm.platforms").current_platform.get_device_capability()
        if found and (share := shares.get(f"{found.major}.{found.minor}")):
            if self.gpu_memory_utilization is None:
                self.gpu_memory_utilization = share
                sys.stderr.write(
                    f"archwright: using --gpu-memory-utilization {share}, "
                    "since this GPU shares its memory with Linux\n"
                )
            _start_guard()
        return create(self, *arguments, **keywords)

    module.EngineArgs.create_engine_config = create_engine_config


def _start_guard() -> None:
    text = os.environ.get(_RESERVE, "").strip()
    try:
        reserve = [str(int(float(text.upper().rstrip("GB")) * 1e9))] if text else []
    except (ValueError, OverflowError):
        sys.exit(f"archwright: {_RESERVE} is {text!r}, which is not a number of gigabytes")
    if reserve != ["0"] and _GUARDED not in os.environ:
        os.environ[_GUARDED] = "1"
        words = [sys.executable, "-I", "-m", f"{__package__}.guard", str(os.getpid()), *reserve]
        # In a session of its own, it goes on watching while Ctrl-C shuts the server down.
        subprocess.Popen(words, start_new_session=True)


def explain_kernels(site: Path, module: ModuleType) -> None:
    """vLLM looks only for FlashInfer's own packages, and calls what `warm` compiled missing."""

    def reword(record: Any) -> bool:
        text = record.getMessage()
        absent = "precompiled kernels are missing" in text and "jit-cache not installed" in text
        if absent and (count := len(list(site.glob("flashinfer/data/aot/*/*.so")))):
            record.levelno, record.levelname, record.args = 20, "INFO", ()
            record.msg = (
                f"FlashInfer modules compiled ahead by `archwright warm`: {count}. "
                "Any other is compiled at first use."
            )
        return True

    module.logger.addFilter(reword)
