"""Chooses which of the user's variables a rehearsed engine sees."""

import os
import re
from collections.abc import Mapping

from archwright.core.secrets import mask
from archwright.environment.hook.parts import WHOLE_VARIABLE
from archwright.environment.layout import Runtime
from archwright.rehearse.engine import Engine

_PREFIXES = (
    "VLLM_",
    "FLASHINFER_",
    "TRITON_",
    "PYTORCH_",
    "TORCH_",
    "DG_",
    "CUTE_DSL_",
    WHOLE_VARIABLE,
)
_PLACES = ("_DIR", "_ROOT", "_BASE", "_HOME", "_DEST")
_TOOLKIT = ("CUDA_HOME", "CC", "CXX")
_LEAVE_CODE_ALONE = re.compile(
    rf"{WHOLE_VARIABLE}|VLLM_\w+|PYTORCH_\w+|TORCH_(CUDA_ARCH_LIST|LOGS|NCCL_\w+)"
    r"|FLASHINFER_(NO_DOWNLOAD|DISABLE_VERSION_CHECK|LOGGING_LEVEL|CUBINS_REPOSITORY)"
    r"|(CUDA_DEVICE|HF|NCCL|OMP|TIKTOKEN|TRANSFORMERS)_\w+"
)
"""Any other variable is taken to change what a compiler makes."""


def user_variables(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """The user's settings of the engine, with `extra` laid over them.

    Secrets are left out, and so are folders, which a rehearsal must not write to.
    """
    own = {name: value for name, value in os.environ.items() if name.startswith(_PREFIXES)}
    return {
        name: value
        for name, value in sorted({**own, **(extra or {})}.items())
        if not name.endswith(_PLACES) and mask(f"{name}={value}") == f"{name}={value}"
    }


def toolkit_variables(engine: Engine) -> dict[str, str]:
    """The user's choice of compilers. An environment of ours takes its own instead."""
    if (Runtime(engine.folder).compiler / "gcc").exists():
        return {}
    return {name: os.environ[name] for name in _TOOLKIT if name in os.environ}


def compiler_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Those of `variables` under which compiled code may differ from the ordinary."""
    return {name: variables[name] for name in variables if not _LEAVE_CODE_ALONE.fullmatch(name)}
