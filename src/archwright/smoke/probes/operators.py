"""Runs one case of kernels, such as `matmul:nvfp4`, or rehearses its calls."""

import importlib
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .numerics import Pair, judge
from .verdict import require
from .watching import is_lowered, watching


def _pairs(case: str, device: str) -> list[Pair]:
    module, _, function = case.partition(":")
    torch.manual_seed(0)
    pairs: Iterable[Pair] = getattr(importlib.import_module(f".{module}", __package__), function)(
        device
    )
    return list(pairs)


def _register(extensions: list[str]) -> None:
    for extension in extensions:
        importlib.import_module(extension)


def compare(case: str, extensions: list[str]) -> str:
    require(torch.cuda.is_available(), f"torch {torch.__version__} sees no GPU")
    _register(extensions)
    with watching() if is_lowered() else nullcontext():
        pairs = _pairs(case, "cuda")
    torch.cuda.synchronize()
    return judge(pairs)


class _Rehearsal(TorchDispatchMode):  # type: ignore[misc]
    """Lets torch bind each call of the engine to its schema, and then runs nothing."""

    called: set[str]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.namespace in ("aten", "prim", "prims"):
            return func(*args, **(kwargs or {}))
        self.called.add(func.name())
        return None


def rehearse(cases: list[str], extensions: list[str]) -> str:
    """For cases whose operators write to their arguments. Needs no GPU."""
    _register(extensions)
    rehearsal = _Rehearsal()
    rehearsal.called = set()
    with rehearsal:
        for case in cases:
            _pairs(case, "cpu")
    require(rehearsal.called, "no operator of the engine was called")
    return f"calls fit the schemas of {', '.join(sorted(rehearsal.called))}"
