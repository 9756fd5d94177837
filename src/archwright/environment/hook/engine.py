"""Adjusts vLLM as it is imported, however it was started: a command, an image or a script."""

from pathlib import Path
from types import ModuleType
from typing import Any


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
