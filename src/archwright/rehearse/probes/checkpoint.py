"""Loads a model with vLLM's real loader, where its folder has the outline of its checkpoint.

vLLM is still told to use dummy weights, since a model may have an outline and its draft none.
"""

import copy
import itertools
import json
import re
import traceback
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NoReturn

from ...environment.hook.imports import wrap
from ...environment.probes.channel import report
from . import device
from .coverage import Slot, find_fault
from .events import (
    ORDERS_FILE,
    VALUES_FILE,
    CheckpointFault,
    CheckpointGap,
    CheckpointLoaded,
    Note,
    Shortfall,
)
from .patching import on_import

_MISMATCH = "Check that the weights and config.json belong together, or take another checkpoint."
_AGAIN = "Download it again, or take another revision."
_loading: ContextVar["_Loading | None"] = ContextVar("loading", default=None)


class CheckpointError(Exception):
    """Ends the engine once a fault has been reported."""


class _Loading:
    """One model's way through the loader."""

    def __init__(self, folder: Path, is_draft: bool) -> None:
        from .hollow import HollowLoading

        self.folder, self.is_draft = folder, is_draft
        self.orders = json.loads((folder / ORDERS_FILE).read_text())
        self.mode = HollowLoading()
        self.count, self.current = 0, ""
        self.in_layer = False

    def refuse(self, fault: CheckpointFault) -> NoReturn:
        if self.is_draft:
            places = (*fault.places, "the draft")
            fault = CheckpointFault(f"for the draft, {fault.text}", fault.fix, places)
        report(fault)
        raise CheckpointError(fault.text)

    def tensors(self, files: list[str], *_: Any, **__: Any) -> Iterator[tuple[str, Any]]:
        from .hollow import tensors_in

        values = json.loads((self.folder / VALUES_FILE).read_text())
        for file in map(Path, sorted(files)):
            report(Note("checking the checkpoint's tensors"))
            for name, tensor in tensors_in(file, values[str(file.relative_to(self.folder))]):
                self.count, self.mode.source = self.count + 1, name
                self.current = f"{name} ({str(tensor.dtype)[6:]} {list(tensor.shape)})"
                yield name, tensor
        self.current = ""

    def load(self, load_config: Any, model: Any, model_config: Any) -> None:
        from unittest.mock import patch

        from safetensors import safe_open
        from torch.multiprocessing.reductions import StorageWeakRef
        from vllm.model_executor.model_loader import default_loader, weight_utils

        from .slots import slots_of

        slots = self.mode.slots = slots_of(model, self.mode.blank, self.is_draft)
        # While these last, no other storage can take the address of one that the loader frees.
        held = [StorageWeakRef(each.untyped_storage()) for each in model.parameters()]
        config = copy.copy(load_config)
        config.load_format, claimed = self.orders["load_format"], set[str]()

        def load_weights(*arguments: Any, original: Any = model.load_weights) -> Any:
            claimed.update((names := original(*arguments)) or ())
            return names

        try:
            with (
                patch.object(default_loader, "safetensors_weights_iterator", self.tensors),
                # torch would map a file for writing, which Linux refuses if it exceeds the memory.
                patch.object(weight_utils, "safe_open", lambda file, **_: safe_open(file, "np")),
                patch.object(model, "load_weights", load_weights),
            ):
                default_loader.DefaultModelLoader(config).load_weights(model, model_config)
        except CheckpointError:
            raise
        except Exception as error:
            self._explain(error, list(slots.values()))
            raise
        self._require_draft(list(slots.values()))
        if fault := find_fault(_as_loaded(model, slots, claimed)):
            self.refuse(fault)
        self.mode.slots = {}
        del held
        report(CheckpointLoaded(self.count, self.is_draft))

    def _require_draft(self, slots: list[Slot]) -> None:
        layers = [slot for slot in slots if slot.kind != "other"]
        if self.is_draft and layers and not self.current and not any(s.writes for s in layers):
            text = "the configuration declares a head, but the checkpoint has none of its tensors"
            self.refuse(CheckpointFault(text, "Serve it without `--speculative-config`."))

    def _explain(self, error: Exception, slots: list[Slot]) -> None:
        """Refuse the checkpoint, unless a backend, the memory or a stand-in may be the cause."""
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        text = " ".join(f"{type(error).__name__}: {error}".split())[:400]
        if not (
            _is_ours(error)
            or isinstance(error, MemoryError | OSError)
            or "OutOfMemory" in text
            or any("after_loading" in frame.f_code.co_name for frame in frames)
            or any((id(frame), frame.f_code) in device.readers[:1] for frame in frames[-3:])
        ):
            traceback.print_exc()
            self._require_draft(slots)
            subject = f"the tensor {self.current}" if self.current else "the checkpoint"
            self.refuse(CheckpointFault(f"vLLM cannot load {subject}: {text}", _MISMATCH))


def _is_ours(error: Exception) -> bool:
    """Whether the tensors without data may be the cause. A misshapen copy is a RuntimeError."""
    *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
    here = "/_archwright" in innermost.f_code.co_filename and not isinstance(error, RuntimeError)
    needs_data = re.search(r"(?i)\bmeta\b(?![-/])", str(error))
    return not isinstance(error, CheckpointError) and bool(here or needs_data)


def _as_loaded(model: Any, slots: dict[int, Slot], claimed: set[str]) -> list[Slot]:
    """A parameter that the loader has replaced, and not written, counts as loaded."""
    from .hollow import storage_of
    from .small_tensors import SMALL, fill_if_small, on_cpu

    present = dict(model.named_parameters(remove_duplicate=False))
    named = {storage_of(each) for name, each in present.items() if name in claimed}
    for storage, slot in slots.items():
        now = present.get(slot.name)
        slot.claimed = now is None or storage_of(now) != storage or storage in named
        if now is None or storage_of(now) != storage or now.is_meta:
            continue
        if slot.blank and not slot.writes:
            fill_if_small(now)
        elif slot.needs_values and now.numel() <= SMALL:
            slot.values = on_cpu(now.data).flatten().float().tolist()
    return list(slots.values())


@on_import("vllm.model_executor.model_loader.dummy_loader")
def _load_outlines(module: Any) -> None:
    loads = itertools.count()

    @wrap(module.DummyModelLoader, "load_model")
    def _model(original: Any, loader: Any, vllm_config: Any, model_config: Any, **rest: Any) -> Any:
        from torch.utils._python_dispatch import _disable_current_modes

        is_draft = next(loads) > 0
        if not ((folder := Path(model_config.model)) / ORDERS_FILE).is_file():
            return original(loader, vllm_config, model_config, **rest)
        loading = _Loading(folder, is_draft)
        if fault := loading.orders["fault"]:
            loading.refuse(CheckpointFault(f"the checkpoint is damaged: {fault}", _AGAIN))
        token = _loading.set(loading)
        try:
            with _disable_current_modes(), loading.mode:
                return original(loader, vllm_config, model_config, **rest)
        except Exception as error:
            if _is_ours(error):
                report(Shortfall(f"this model does not load without its data: {error!r:.300}"))
            raise
        finally:
            _loading.reset(token)

    @wrap(module.DummyModelLoader, "load_weights")
    def _weights(original: Any, loader: Any, model: Any, model_config: Any) -> Any:
        if not (loading := _loading.get()):
            return original(loader, model, model_config)
        elsewhere = getattr(model, "secondary_weights", ()) or any(
            "/" in each or not each.endswith(".safetensors")
            for each in getattr(model, "allow_patterns_overrides", None) or ()
        )
        if elsewhere or model_config.quantization == "torchao":
            report(
                CheckpointGap("The checkpoint's tensors, which this model loads in its own way.")
            )
            return original(loader, model, model_config)
        return loading.load(loader.load_config, model, model_config)


@on_import("vllm.model_executor.layers.linear")
def _watch_for_cut_tensors(module: Any) -> None:
    """A parallel layer takes its slice of a tensor, and never asks whether the rest is too long."""

    def load(
        original: Any, layer: Any, param: Any, loaded_weight: Any, *more: Any, **rest: Any
    ) -> Any:
        if not (loading := _loading.get()) or loading.in_layer:
            return original(layer, param, loaded_weight, *more, **rest)
        before, loading.in_layer = loading.mode.copied, True
        try:
            result = original(layer, param, loaded_weight, *more, **rest)
        finally:
            loading.in_layer = False
        taken = (loading.mode.copied - before) * layer.tp_size
        main = any(param is getattr(layer, n, None) for n in ("weight", "qweight", "weight_packed"))
        if main and 0 < taken < loaded_weight.numel():
            text = (
                f"the tensor {loading.current} is too large for {layer.prefix}: vLLM would cut it"
            )
            loading.refuse(CheckpointFault(text, _MISMATCH))
        return result

    for kind in ("ColumnParallel", "MergedColumnParallel", "QKVParallel", "RowParallel"):
        for method in ("weight_loader", "weight_loader_v2"):
            wrap(getattr(module, f"{kind}Linear"), method)(load)
