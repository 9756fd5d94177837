"""Computes torch's operators on small tensors on the CPU, in the virtual GPU's own memory."""

from contextlib import suppress
from functools import cache
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map

SMALL = 1 << 14
"""Elements. Touching more would cost real memory."""
_CPU = torch.device("cpu")
_UNWRITTEN = ("empty", "set_", "resize", "record_stream", "_local_scalar", "is_pinned")


def on_cpu(value: Any) -> Any:
    """A CPU tensor over the same memory as a CUDA one."""
    if isinstance(value, torch.device):
        return _CPU
    if not (isinstance(value, torch.Tensor) and value.is_cuda):
        return value
    storage = value.untyped_storage()
    alias = torch._C._construct_storage_from_data_pointer(
        storage.data_ptr(), _CPU, storage.nbytes()
    )
    empty = torch.empty(0, dtype=value.dtype, device=_CPU)
    return empty.set_(alias, value.storage_offset(), value.shape, value.stride())


def fill_if_small(tensor: Any, *arguments: Any, **options: Any) -> None:
    if isinstance(tensor, torch.Tensor) and tensor.is_cuda and tensor.numel() <= SMALL:
        with _disable_current_modes(), suppress(RuntimeError):
            on_cpu(tensor.data).fill_(1 if tensor.is_floating_point() else 0)


@cache
def _computes(operator: Any) -> bool:
    name = operator.name()
    writes = not operator.is_view and not any(part in name for part in _UNWRITTEN)
    return bool(operator.namespace == "aten" and writes)


def _tensors(value: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


class OnCpuToo(TorchDispatchMode):  # type: ignore[misc]
    """Each operator still launches its kernels, so that they are judged."""

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(
        self, operator: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        if not _computes(operator):
            return operator(*arguments, **options)
        inputs = _tensors((arguments, options))
        result = operator(*arguments, **options)
        gathers = operator is torch.ops.aten.index.Tensor
        if torch.Tag.dynamic_output_shape in operator.tags and not gathers:
            return result  # sizes.py has computed it.
        small = gathers or all(tensor.numel() <= SMALL for tensor in inputs)
        outputs = [t for t in _tensors(result) if t.is_cuda and t.numel() <= SMALL]
        computed = outputs and small and _compute(operator, arguments, options, result)
        if not (computed or operator._schema.is_mutable):
            for tensor in outputs:
                fill_if_small(tensor)
        return result


def _compute(operator: Any, arguments: Any, options: Any, result: Any) -> bool:
    """False if the CPU lacks the operator for these types, or refuses the made-up values."""
    own = {name: on_cpu(value) for name, value in options.items() if name != "generator"}
    try:
        computed = operator(*tree_map(on_cpu, arguments), **own)
        for tensor, value in zip(_tensors(result), _tensors(computed), strict=True):
            if not operator._schema.is_mutable:
                on_cpu(tensor).copy_(value)
    except (RuntimeError, IndexError, ValueError):
        return False
    return True
