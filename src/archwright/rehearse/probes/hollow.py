"""Feeds a loader with tensors that have no data, and records where it puts them.

A large tensor of the checkpoint is one of torch's meta tensors, so that converting, padding or
copying it costs no memory. A small one is real, with its true values if those were read.
"""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import _TYPES
from torch.utils._pytree import tree_leaves, tree_map_only

from . import device
from .coverage import Slot, Write
from .small_tensors import SMALL, OnCpuToo, fill_if_small, on_cpu

_aten = torch.ops.aten
_READS = (_aten._local_scalar_dense.default, _aten.equal.default, _aten.allclose.default)
_COPIES = (_aten.copy_.default, _aten.fill_.Tensor)


def tensors_in(file: Path, values: Mapping[str, str]) -> Iterator[tuple[str, Any]]:
    with file.open("rb") as stream:
        header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
    for name in sorted(header.keys() - {"__metadata__"}):
        shape, dtype = header[name]["shape"], _TYPES.get(header[name]["dtype"])
        if header[name]["dtype"] == "F4":
            shape, dtype = [*shape[:-1], shape[-1] // 2], torch.float4_e2m1fn_x2
        if dtype is None:
            raise NotImplementedError(f"no meta tensor stands in for {header[name]['dtype']}")
        with torch._C._DisableTorchDispatch():
            if name in values:
                tensor = torch.frombuffer(bytearray.fromhex(values[name]), dtype=dtype).view(shape)
            elif math.prod(shape) > SMALL or header[name]["dtype"] == "F4":
                tensor = torch.empty(shape, dtype=dtype, device="meta")
            else:
                tensor = torch.full(shape, int(dtype.is_floating_point), dtype=dtype, device="cpu")
        yield name, tensor


def storage_of(tensor: Any) -> int:
    return int(tensor.untyped_storage()._cdata)


class HollowLoading(OnCpuToo):
    def __init__(self) -> None:
        super().__init__()
        self.blank: set[int] = set()
        """While the model is built, the storages that nothing has written."""
        self.slots: dict[int, Slot] | None = None
        """Once it is built, its parameters by their storages."""
        self.source = ""
        """The checkpoint's tensor that the loader was given last."""
        self.copied = 0
        """The elements copied so far."""

    def __torch_dispatch__(
        self, operator: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        if operator.is_view:
            return operator(*arguments, **options)
        if self.slots is None:
            result = super().__torch_dispatch__(operator, types, arguments, options)
            note = self.blank.add if "empty" in operator.name() else self.blank.discard
            for tensor in _dense(result):
                note(storage_of(tensor))
            return result
        if operator in _COPIES and isinstance(arguments[1], torch.Tensor):
            target, source = arguments[:2]
            self.copied += source.numel()
            if self._record(target) or source.is_meta:
                return _copy(target, source)
        elif operator in _READS:
            device.note_read()
        elif operator._schema.is_mutable:
            for declared, value in zip(operator._schema.arguments, arguments, strict=False):
                if declared.alias_info and declared.alias_info.is_write:
                    for tensor in _dense(value):
                        self._record(tensor)
        inputs = _dense((arguments, options))
        if any(tensor.is_meta for tensor in inputs):
            if operator is _aten._to_copy.default:
                return _moved(operator, arguments[0], options)
            if operator._schema.is_mutable and inputs[0].is_cpu:
                return inputs[0]
            real = operator in _READS or any(tensor.is_cuda for tensor in inputs)
            convert = _on_gpu if real else lambda tensor: tensor.to("meta")
            arguments, options = tree_map_only(torch.Tensor, convert, (arguments, options))
        return super().__torch_dispatch__(operator, types, arguments, options)

    def _record(self, target: Any) -> bool:
        if slot := (self.slots or {}).get(storage_of(target)):
            offset = target.storage_offset() * target.element_size()
            if target.numel():
                slot.writes.add(Write(offset, target.nbytes, tuple(target.shape)))
            if slot.kind == "linear":
                slot.sources.add(self.source)
        return bool(slot)


def _dense(value: Any) -> list[Any]:
    leaves = tree_leaves(value)
    return [t for t in leaves if isinstance(t, torch.Tensor) and t.layout == torch.strided]


def _copy(target: Any, source: Any) -> Any:
    """Only a small parameter is really written: a slice of each expert adds up to gigabytes."""
    if source.shape != target.shape:
        source = source.expand(target.shape)
    if not target.is_meta and target.untyped_storage().nbytes() <= SMALL * target.element_size():
        if source.is_meta:
            fill_if_small(target)
        else:
            on_cpu(target).copy_(on_cpu(source))
    return target


def _on_gpu(tensor: Any) -> Any:
    if not tensor.is_meta:
        return tensor
    made = torch.empty_like(tensor, device="cuda")
    fill_if_small(made)
    return made


def _moved(operator: Any, tensor: Any, options: dict[str, Any]) -> Any:
    converted = operator(tensor, **{**options, "device": tensor.device, "pin_memory": None})
    return _on_gpu(converted) if options.get("device", tensor.device).type == "cuda" else converted
