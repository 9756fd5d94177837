"""Adjusts vLLM as it is imported, however it was started: a command, an image or a script."""

from pathlib import Path
from types import ModuleType
from typing import Any

HEADS_WITHOUT_CONFIG = "vllm.model_executor.models.gpt_oss"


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


def offer_head(module: Any) -> None:
    """Let --quantization-config reach an output head that the model builds without it.

    Nothing changes unless a target names the head.
    """
    build = module.ParallelLMHead

    def head(*arguments: Any, **options: Any) -> Any:
        from vllm.config import get_current_vllm_config

        config = get_current_vllm_config()
        asked = getattr(config.model_config, "quantization_config", None)
        if any("lm_head" in target for target in getattr(asked, "targets", None) or ()):
            options.setdefault("quant_config", config.quant_config)
        return build(*arguments, **options)

    module.ParallelLMHead = head
