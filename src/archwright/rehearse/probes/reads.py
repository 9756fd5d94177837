"""Counts the bytes that a loaded model reads to decode one token of one request."""

import math
import re
import traceback
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from ...environment.hook.imports import after_import, wrap
from ...environment.probes.channel import report
from .events import TokenReads

DEPTH = 4096
"""The tokens that the request already has."""
_ATTENTION = re.compile(r"(?!.*(Layer|Block|Model)$).*Attention.*|AttentionLayerBase")
_WINDOWS = ("sliding_window", "attention_chunk_size", "rswa_window")


def weight_reads(model: Any, experts: int, has_head: bool = True) -> Counter[str]:
    """`experts` is the number in each layer, over all ranks."""
    layers = list(_decoding_layers(model))
    kinds = [_kind(module, within) for module, within in layers]
    tables = [at for at, kind in enumerate(kinds) if kind == "embedding"]
    if has_head and tables and "head" not in kinds:
        kinds[tables[0]] = "head"  # Some models multiply by the embedding itself.
    reads: Counter[str] = Counter()
    counted = set()
    for (module, _), kind in zip(layers, kinds, strict=True):
        share = 1.0
        if kind == "experts":
            share = _active_experts(module) / getattr(module, "global_num_experts", experts)
        for tensor in _weights_of(module) if kind != "embedding" else ():
            if (place := (tensor.data_ptr(), tensor.nbytes)) not in counted:
                counted.add(place)
                reads[kind] += round(tensor.nbytes * share)
    return reads


def cache_reads(layers: Mapping[str, Any], shared: Mapping[str, str]) -> Counter[str]:
    """A layer that is a key of `shared` has no cache, and reads that of another one again."""
    reads: Counter[str] = Counter()
    for layer in (layers[name] for name in (*layers, *shared.values()) if name in layers):
        spec, size = layer.spec, layer.spec.num_heads * layer.spec.state_content_size_bytes
        if layer.is_draft:
            continue
        if spec.tokens_per_state < 0:
            reads["state"] += size
            continue
        windows = [getattr(layer.manager_config.params, name, None) for name in _WINDOWS]
        if "Circular" in layer.manager_cls.__name__:
            windows.append(spec.block_size)
        states = math.ceil(min([DEPTH, *filter(None, windows)]) / spec.tokens_per_state)
        reads["kv_cache"] += size * min(states, getattr(spec, "topk_buffer_width", None) or states)
    return reads


def _decoding_layers(model: Any) -> Iterator[tuple[Any, bool]]:
    """Each module outside the towers, and whether it is part of an attention or recurrent block."""
    towers = set(getattr(model, "_tower_model_names", ()))

    def walk(path: str, module: Any, within: bool) -> Iterator[tuple[Any, bool]]:
        within = within or any(map(_ATTENTION.fullmatch, _class_names(module)))
        yield module, within
        for name, child in module.named_children():
            if path + name not in towers:
                yield from walk(f"{path}{name}.", child, within)

    return walk("", model, False)


def _class_names(module: Any) -> list[str]:
    return [kind.__name__ for kind in type(module).__mro__]


def _active_experts(module: Any) -> int:
    return getattr(module, "top_k", None) or getattr(module, "topk", None) or 0


def _kind(module: Any, within_attention: bool) -> str:
    names = _class_names(module)
    if "ParallelLMHead" in names:
        return "head"
    if any(name.endswith("Embedding") and "Rotary" not in name for name in names):
        return "embedding"
    if any("Experts" in name for name in names) and _active_experts(module):
        return "experts"
    return "attention" if within_attention else "dense"


def _weights_of(module: Any) -> list[Any]:
    """Some backends move a layer's weights and scales out of its parameters, into own objects."""
    own = {name: each for name, each in module.named_parameters(recurse=False) if each.numel()}
    kept = any(re.search("weight(_packed)?$", name) for name in own)
    if kept or not hasattr(module, "quant_method") or hasattr(module, "kv_cache"):
        return list(own.values())
    return [*own.values(), *_tensors_in(module, 5)]


def _tensors_in(holder: Any, depth: int) -> Iterator[Any]:
    for name, value in getattr(holder, "__dict__", {}).items():
        if re.search("workspace|buffer|scratch|cache|hash", name) or isinstance(value, type):
            continue
        if hasattr(value, "untyped_storage"):
            yield value
        elif depth and not callable(value):
            yield from _tensors_in(value, depth - 1)


def _report_reads(worker: Any, layers: Mapping[str, Any]) -> None:
    from vllm.distributed import get_pp_group

    config, stage = worker.model_config, get_pp_group()
    if config.runner_type != "generate" or config.is_encoder_decoder or config.is_diffusion:
        return
    shared = {
        name: layer.kv_sharing_target_layer_name
        for name, layer in worker.vllm_config.compilation_config.static_forward_context.items()
        if getattr(layer, "kv_sharing_target_layer_name", None) and not layer.is_draft_layer
    }
    model, experts = worker.model_runner.get_model(), config.get_num_experts()
    reads = weight_reads(model, experts, stage.is_last_rank) + cache_reads(layers, shared)
    # Experts that were not recognized would all count, and give a rate that is far too low.
    if reads["experts"] or experts <= 1:
        report(TokenReads(stage.rank_in_group, dict(reads)))


def _watch(module: Any) -> None:
    if hasattr(module.Worker, "get_kv_cache_layer_configs"):

        @wrap(module.Worker, "get_kv_cache_layer_configs")
        def _(original: Any, worker: Any) -> Any:
            layers = original(worker)
            try:
                _report_reads(worker, layers)
            except Exception:  # A prediction that cannot be made must not change the verdict.
                traceback.print_exc()
            return layers


after_import("vllm.v1.worker.gpu_worker", _watch)
