"""Describes the parameters of a model that vLLM has just built, for coverage.py."""

import re
from collections import Counter
from enum import Enum
from typing import Any

from .coverage import Slot
from .hollow import storage_of


def slots_of(model: Any, blank: set[int], is_draft: bool) -> dict[int, Slot]:
    """The parameters that a checkpoint may have to fill, by their storages."""
    towers = tuple(f"{name}." for name in getattr(model, "_tower_model_names", ()))
    views = {(storage_of(each), each.storage_offset()) for each in model.parameters()}
    sharers = Counter(storage for storage, _ in views)
    slots: dict[int, Slot] = {}
    for path, layer in model.named_modules():
        classes = {kind.__name__ for kind in type(layer).__mro__}
        method = getattr(layer, "quant_method", None)
        # The cache's scales have defaults, and a draft borrows the tables that it lacks.
        if hasattr(layer, "_k_scale") or (is_draft and "VocabParallelEmbedding" in classes):
            continue
        for own, parameter in layer.named_parameters(recurse=False):
            storage, name = storage_of(parameter), f"{path}.{own}".lstrip(".")
            computed = getattr(method, "uses_meta_device", False) and not parameter.is_meta
            if (
                not parameter.numel()
                or sharers[storage] > 1
                or parameter.storage_offset()
                or computed
            ):
                continue
            slot = Slot(name, tuple(parameter.shape), parameter.nbytes, blank=storage in blank)
            slot.in_tower = name.startswith(towers)
            if "LinearBase" in classes:
                slot.kind, slot.backend = "linear", _backend_of(layer)
            elif hasattr(layer, "moe_config") and method and re.match(r"w\d+_", own):
                slot.kind, slot.backend = "experts", _backend_of(layer)
                slot.least = _unpadded_share(layer.moe_config, slot.blank)
            slots.setdefault(storage, slot)
    return slots


def _backend_of(layer: Any) -> str:
    """The class of its kernel, and whether that takes activations as they are."""
    method = layer.quant_method
    holders = [each for each in (method, getattr(layer, "scheme", None)) if each is not None]
    found = {name: value for each in holders for name, value in vars(each).items()}
    names = [
        *(value.__name__ for name, value in found.items() if name == "experts_cls" and value),
        *(type(value).__name__ for value in found.values() if "Kernel" in type(value).__name__),
        *(
            value.name
            for name, value in found.items()
            if "backend" in name and isinstance(value, Enum)
        ),
        type(holders[-1]).__name__,
    ]
    unscaled = (
        found.get("use_a16")
        or found.get("per_token_activation")
        or found.get("uses_meta_device")
        or getattr(found.get("spec"), "activation", True) is None
    )
    return names[0] + " (A16)" * bool(unscaled)


def _unpadded_share(config: Any, blank: bool) -> float:
    """Experts that start as zeros may have more padding than is declared. Later ranks get less."""
    if config.tp_rank:
        return 0.0
    share = 0.99 if blank and config.tp_size == 1 else 0.75
    for name in ("hidden_dim", "intermediate_size_per_partition"):
        padded = getattr(config, name)
        share *= min(1, (getattr(config, f"{name}_unpadded", None) or padded) / padded)
    return share
