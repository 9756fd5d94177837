"""Lists the layers of a loaded model that could still be quantised."""

import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...environment.hook.engine import HEADS_WITHOUT_CONFIG, offer_head
from ...environment.hook.imports import after_import, wrap
from ...environment.probes.channel import report
from .events import PlainLayers

_SMALLEST = 256
"""A layer with fewer inputs or outputs saves nothing, and often steers others."""
_KEPT = re.compile(r"kv_b_proj|indexer|router|conv|(^|\.)gate$")
"""Routers decide between experts, and vLLM reads the weights of the others itself."""


def plain_layers(model: Any) -> Iterator[tuple[str, Any, int, bool]]:
    """The fields of each `PlainLayer`, outside the towers for images and sound."""
    towers = tuple(f"{name}." for name in getattr(model, "_tower_model_names", ()))
    modules = [each for path, each in model.named_modules() if not f"{path}.".startswith(towers)]
    kinds = [{kind.__name__ for kind in type(module).__mro__} for module in modules]
    embeddings = {
        module.weight.data_ptr()
        for module, names in zip(modules, kinds, strict=True)
        if "VocabParallelEmbedding" in names and "ParallelLMHead" not in names
        if hasattr(module, "weight")
    }
    for module, names in zip(modules, kinds, strict=True):
        if "Unquantized" not in type(getattr(module, "quant_method", None)).__name__:
            continue
        if "RoutedExperts" in names:
            size = sum(each.nbytes for each in module.parameters(recurse=False))
            active = size * module.top_k // module.global_num_experts
            yield module.layer_name, "experts", active, False
            continue
        name, weight = getattr(module, "prefix", ""), getattr(module, "weight", None)
        if not name or weight is None or weight.dim() != 2 or weight.element_size() != 2:
            continue
        if "ParallelLMHead" in names:
            yield name, "head", weight.nbytes, weight.data_ptr() in embeddings
        is_linear = "LinearBase" in names and "ReplicatedLinear" not in names
        if is_linear and min(weight.shape) >= _SMALLEST and not _KEPT.search(name):
            yield name, "linear", weight.nbytes, False


def _watch(module: Any) -> None:
    @wrap(module.Worker, "load_model")
    def _(original: Any, worker: Any, *arguments: Any, **options: Any) -> Any:
        result = original(worker, *arguments, **options)
        try:
            report(PlainLayers(tuple(plain_layers(worker.model_runner.get_model()))))
        except Exception:  # Only --fast needs the list, and it must not change the verdict.
            traceback.print_exc()
        return result


after_import("vllm.v1.worker.gpu_worker", _watch)
# `serve` renews the hook of our own environments only after the rehearsal.
if Path(sys.prefix, "archwright-runtime.json").is_file():
    after_import(HEADS_WITHOUT_CONFIG, offer_head)
