"""Computes on the CPU each operator of torch whose result has a size that depends on values.

On a GPU, a kernel counts and the host reads the count. Here no kernel writes it, so the host would
follow whatever the memory last held. These replace torch's own CUDA functions, and so hold for
every caller: Python, C++, and torch's printer, which switches dispatch modes off.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map

from ...environment.probes.channel import report
from .events import Shortfall
from .small_tensors import on_cpu

_MOST_ELEMENTS = 1 << 26
_ELEMENTS: dict[str, Callable[..., Any]] = {
    "nonzero": lambda values: values.count_nonzero() * values.dim(),
    "masked_select": lambda values, mask: mask.count_nonzero() * values.numel() // mask.numel(),
    "bincount": lambda values, *_: values.max(),
    "repeat_interleave.Tensor": lambda repeats: repeats.double().sum(),
    **dict.fromkeys(
        ("_unique", "_unique2", "unique_dim", "unique_consecutive", "unique_dim_consecutive"),
        lambda values, *_: values.numel(),
    ),
}
"""For each operator, about how many elements its result has."""
_library = torch.library.Library("aten", "IMPL")


def _compute(name: str, *arguments: Any, **options: Any) -> Any:
    first = arguments[0]
    if options.get("output_size") is not None:
        return first.new_zeros(options["output_size"])
    packet, _, overload = name.partition(".")
    operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
    with _disable_current_modes():
        # As the real operator does, this reads from the GPU and waits, which a capture forbids.
        first.new_empty(1).cpu()
        inputs = tree_map(on_cpu, arguments)
        if first.numel() and _ELEMENTS[name](*inputs) > _MOST_ELEMENTS:
            reason = f"torch's {packet} was given values that no kernel had computed"
            report(Shortfall(reason))
            raise MemoryError(reason)
        computed = operator(*inputs, **tree_map(on_cpu, options))
        return tree_map(lambda tensor: tensor.contiguous().to(first.device), computed)


def _nonzero_into(values: Any, *, out: Any) -> Any:
    found = _compute("nonzero", values)
    return out.resize_(found.shape).copy_(found)


def replace_operators() -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in _ELEMENTS:
            _library.impl(name, partial(_compute, name), "CUDA")
        _library.impl("nonzero.out", _nonzero_into, "CUDA")
