"""What a model's small files say about it: its type, its number formats and its chat template."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from archwright.core.errors import InputError
from archwright.core.files import read_text
from archwright.core.model_names import short_name
from archwright.core.models import parse_json
from archwright.engine.model_files import ModelFiles

_EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts")
_MODELOPT = {"NVFP4": "nvfp4", "W4A16_NVFP4": "nvfp4-a16", "FP8": "fp8-static"}


@dataclass(frozen=True)
class ModelFacts:
    name: str
    """In lower case, without its owner."""
    kind: str | None = None
    """The `model_type`; None if the configuration is not at hand."""
    formats: frozenset[str] = frozenset()
    """The formats of its layers: none, fp8, fp8-static, fp8-block, nvfp4, nvfp4-a16 or other."""
    experts: str | None = None
    """The format of its experts; None if it has none."""
    template: str | None = None
    cache: str = "plain"
    """How it keeps keys and values: plain, fp8 or latent."""
    bases: tuple[str, ...] = ()
    """The models that its card or its configuration says it was made from."""

    def with_cache_type(self, option: object) -> "ModelFacts":
        """As `--kv-cache-dtype` changes it."""
        if option in (None, "auto") or self.cache == "latent":
            return self
        return replace(self, cache="fp8" if str(option).startswith("fp8") else "plain")


def examine_model(model: ModelFiles) -> ModelFacts:
    name, config, folder = short_name(model.name), model.config, model.folder
    merged = {**_table(config, "text_config"), **{k: v for k, v in config.items() if v is not None}}
    quantization = _table(merged, "quantization_config") or _table(
        _json(folder / "hf_quant_config.json"), "quantization"
    )
    layers = _formats(quantization)
    of_experts = [found for layer, found in layers if re.search(r"(?<!shared_)experts", layer)]
    experts = (of_experts or [layers[0][1]])[0]
    return ModelFacts(
        name,
        str(config.get("model_type")),
        frozenset(found for _, found in layers),
        experts if any(merged.get(key) for key in _EXPERT_COUNTS) else None,
        _template(folder),
        "latent" if merged.get("kv_lora_rank") else _cache_format(quantization),
        _bases(model, merged),
    )


def _bases(model: ModelFiles, config: dict[str, Any]) -> tuple[str, ...]:
    listing = model.listing or (model.repository.kept_listing() if model.repository else None)
    named = [*(listing.bases if listing else ()), config.get("_name_or_path")]
    return tuple(name for name in named if name and isinstance(name, str))


def _cache_format(quantization: dict[str, Any]) -> str:
    named = str(quantization.get("kv_cache_quant_algo")).upper() == "FP8"
    bits = _table(quantization, "kv_cache_scheme").get("num_bits")
    return "fp8" if named or bits == 8 else "plain"


def _json(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    table = parse_json(read_text(path), path)
    if not isinstance(table, dict):
        raise InputError(f"{path} is not a model's configuration")
    return table


def _table(parent: object, key: str) -> dict[str, Any]:
    found = parent.get(key) if isinstance(parent, Mapping) else None
    return found if isinstance(found, dict) else {}


def _formats(quantization: dict[str, Any]) -> list[tuple[str, str]]:
    """Pairs of layer names, empty for all layers, and their format."""
    if "quant_algo" in quantization:
        layers = _table(quantization, "quantized_layers") or {"": quantization}
        algorithms = {name: str(_table(layers, name).get("quant_algo")) for name in layers}
        return [
            (name, _MODELOPT.get(text.upper(), "modelopt")) for name, text in algorithms.items()
        ]
    method = str(quantization.get("quant_method", "none")).lower()
    if groups := _table(quantization, "config_groups"):
        tables = [_table(groups, name) for name in groups]
        return [(str(group.get("targets")), _group_format(group) or method) for group in tables]
    if quantization.get("weight_block_size"):
        return [("", f"{method}-block")]
    static = quantization.get("activation_scheme") == "static"
    return [("", f"{method}-static" if static else method)]


def _group_format(group: dict[str, Any]) -> str | None:
    weights, inputs = _table(group, "weights"), _table(group, "input_activations")
    if weights.get("type") != "float":
        return None
    if (weights.get("num_bits"), weights.get("group_size")) == (4, 16):
        return "nvfp4" if inputs else "nvfp4-a16"
    if weights.get("num_bits") != 8:
        return None
    if weights.get("strategy") == "tensor" and inputs and not inputs.get("dynamic"):
        return "fp8-static"
    return "fp8-block" if weights.get("strategy") == "block" else "fp8"


def _template(folder: Path) -> str | None:
    if (path := folder / "chat_template.jinja").is_file():
        return read_text(path)
    for name in ("chat_template.json", "tokenizer_config.json"):
        found = _json(folder / name).get("chat_template")
        if isinstance(found, list):
            return "\n".join(str(each.get("template")) for each in found if isinstance(each, dict))
        if found:
            return str(found)
    return None
