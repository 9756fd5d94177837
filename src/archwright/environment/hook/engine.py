"""Adjusts vLLM as it is imported, however it was started: a command, an image or a script."""

import importlib
import importlib.util
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any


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
