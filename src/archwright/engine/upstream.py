"""Finds vLLM's own recipe for a model, and takes from it only options that are known to be safe."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from archwright.core.model_names import short_name
from archwright.engine.arguments import is_option, options_in, split_options
from archwright.engine.request import ModelRequest
from archwright.gpu.catalog import Gpu
from archwright.recipe.model_recipes import Feature, GpuOverride, ModelRecipe

TOOLS, REASONING, DRAFT = "tool-call-parser", "reasoning-parser", "speculative-config"

_WORD, _COUNT = r"\w{1,40}", r"[1-9]\d{0,5}"
_MOE_BACKEND = rf"(?!cutlass$){_WORD}"
"""vLLM's CUTLASS kernels give empty answers where an NVFP4 expert lacks its `input_scale`."""
_SAFE_FOR_GPU = {
    "attention-backend": _WORD,
    "linear-backend": _WORD,
    "mamba-backend": _WORD,
    "max-num-batched-tokens": _COUNT,
    "moe-backend": _MOE_BACKEND,
}
_SAFE_FOR_DRAFT = {
    "attention-backend": _WORD,
    "draft-sample-method": "greedy|probabilistic",
    "draft-tensor-parallel-size": _COUNT,
    "enable-adaptive-verification": "True|False",
    "max-model-len": _COUNT,
    "method": r"(\w+_)?mtp|eagle3?|dflash|dspark|dfly",
    "model": r"\w[\w.-]{0,95}/\w[\w.-]{0,95}",
    "moe-backend": _MOE_BACKEND,
    "num-speculative-tokens": r"[1-9]\d?",
    "rejection-sample-method": "standard|block",
}
"""The other ways to accept a draft's tokens change the answers."""
_GPU_NAMES = {(12, 1): "dgx_spark_gb10"}
_OWNER = re.compile(r".*--")
_FORMAT = re.compile(
    r"[-_.:](awq|gptq|gguf|bnb|autoround|(nv|mx)?fp\d+|bf16|int\d|w\da\d+|\dbit|q\d\w*).*"
)


@dataclass(frozen=True)
class Upstream:
    recipe: ModelRecipe
    checkpoint: str
    """The name that the recipe knows."""
    relation: Literal["same", "copy", "base"]
    """The model is that checkpoint; or has its name, as a folder may; or was made from it."""

    @property
    def credit(self) -> str:
        base = "its base, " if self.relation == "base" else ""
        return f"vLLM's recipe for {base}{self.checkpoint}"

    @property
    def _variant(self) -> str:
        return self.recipe.checkpoints[self.checkpoint]

    def parser(self, option: str) -> str | None:
        """None where the parser is a plugin, or thinking is off unless it is asked for."""
        feature = "tool_calling" if option == TOOLS else "reasoning"
        options = self._options(feature)
        asked_for = option == REASONING and feature in self.recipe.opt_in_features
        if asked_for or any(name.endswith("plugin") for name in options):
            return None
        return _safe(options, {option: _WORD}).get(option)

    @property
    def tool_template(self) -> str | None:
        """The chat template that the recipe passes for tool calls. It changes every prompt."""
        return _safe(self._options("tool_calling"), {"chat-template": r"[\w./-]+"}).get(
            "chat-template"
        )

    def for_gpu(self, gpu: Gpu) -> dict[str, Any]:
        """They suit one checkpoint's number formats, so a relative gets none."""
        variant = self.recipe.variants.get(self._variant)
        if self.relation != "same" or not variant:
            return {}
        override = _override(variant.hardware_overrides, gpu)
        found = _safe(_options(override.extra_args), _SAFE_FOR_GPU)
        return {k: v for k, v in found.items() if not (override.install and "backend" in k)}

    def drafts(self, gpu: Gpu) -> Iterator[dict[str, Any]]:
        """Tables for --speculative-config, the recipe's favourite first."""
        if not (feature := self.recipe.features.get("spec_decoding")):
            return
        names = sorted(feature.modes, key=lambda name: name != feature.default_mode)
        for mode in [feature.modes[name] for name in names] or [feature]:
            if mode.variants and self._variant not in mode.variants:
                continue
            options = _options(_override(mode.hardware_overrides, gpu).args or mode.args)
            given = {k.partition(".")[2]: v for k, v in options.items() if k.startswith(DRAFT)}
            table = _safe(given, _SAFE_FOR_DRAFT)
            if "model" in given and "model" not in table:
                continue
            if table.get("model") in self.recipe.checkpoints:
                del table["model"]
            if "num-speculative-tokens" in table and table.keys() & {"method", "model"}:
                yield {key.replace("-", "_"): _typed(value) for key, value in table.items()}

    def _options(self, feature: str) -> dict[str, Any]:
        return _options(self.recipe.features.get(feature, Feature()).args)


def find_upstream(request: ModelRequest, recipes: Sequence[ModelRecipe]) -> Upstream | None:
    """By the model's name, else by the base that its card or its configuration names."""
    known = {name: recipe for recipe in recipes for name in recipe.checkpoints}
    known |= {recipe.model.model_id: recipe for recipe in recipes}
    by_name = {name.lower(): name for name in known}
    by_last = {short_name(name): name for name in known}
    files = request.files

    def named_like(model: str) -> str | None:
        last = _OWNER.sub("", short_name(model))
        spellings = (last, last.partition("_")[2], _FORMAT.sub("", last))
        return by_name.get(model.lower()) or next(filter(None, map(by_last.get, spellings)), None)

    is_folder = files and not files.repository
    if not is_folder and (name := by_name.get(request.model.lower())):
        return Upstream(known[name], name, "same")
    if name := named_like(str(files.folder.absolute()) if files and is_folder else request.model):
        return Upstream(known[name], name, "copy")
    name = next(filter(None, map(named_like, request.facts.bases)), None)
    return Upstream(known[name], name, "base") if name else None


def _override(overrides: Mapping[str, GpuOverride], gpu: Gpu) -> GpuOverride:
    return overrides.get(_GPU_NAMES.get(gpu.capability, ""), GpuOverride())


def _options(words: Sequence[str]) -> dict[str, Any]:
    """A --config file that a recipe names is not opened."""
    options = (each for each in split_options(words) if is_option(each.flag))
    return options_in([word for each in options if each.name != "config" for word in each.words])


def _safe(options: Mapping[str, Any], patterns: Mapping[str, str]) -> dict[str, str]:
    texts = {name: str(options[name]) for name in patterns if name in options}
    return {name: text for name, text in texts.items() if re.fullmatch(patterns[name], text)}


def _typed(text: str) -> Any:
    return int(text) if text.isdecimal() else {"True": True, "False": False}.get(text, text)
