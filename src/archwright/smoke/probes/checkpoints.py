"""Seeded checkpoints in the published layouts, each with the float32 model that it stands for."""

import copy
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, TypedDict

import torch
from safetensors.torch import save_file
from torch import Tensor

from . import architectures, numerics
from .verdict import require

Weights = dict[str, Tensor]
_EXPERTS = ("experts.gate_up_proj", "experts.down_proj")


class Spec(TypedDict):
    architecture: str
    """A function of `architectures`."""
    weights: str
    """`bf16`, `mxfp4` or `block-fp8`."""
    damage: str | None
    """The end of one tensor's name. Its rows are saved out of order; the reference stays whole."""


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    reference: Any
    processor: Any


def _random(name: str, shape: torch.Size) -> Tensor:
    """Every layer adds about as much as it is given, so that a fault in any of them shows."""
    noise = torch.randn(shape)
    if name.endswith(("embed_tokens.weight", "pos_embed.weight", "sinks")):
        return noise
    if name.endswith("bias"):
        return noise * 0.1
    if len(shape) == 1:
        return 1 + noise * 0.1
    inputs = shape[-1] if name.endswith(_EXPERTS) else shape[1:].numel()
    # A sharp router gives its last choice little weight: rounding may then swap it harmlessly.
    gain = 3 if name.endswith(("router.weight", "mlp.gate.weight")) else 1
    return noise.mul_(gain / inputs**0.5)


def _plant_reply(weights: Weights, reply: list[int]) -> None:
    """Make each token of `reply` predict the next, so that a chat has a known answer."""
    embedding = next(value for name, value in weights.items() if "embed_tokens" in name)
    for token, following in pairwise(reply):
        embedding[token] *= 4
        direction = embedding[token].float()
        weights["lm_head.weight"][following] = (
            direction * 14 / direction.norm() / len(direction) ** 0.5
        )


def _mxfp4(weights: Weights) -> tuple[Weights, dict[str, Any]]:
    saved = dict(weights)
    for name in [name for name in weights if name.endswith(_EXPERTS)]:
        count, inputs, outputs = saved.pop(name).shape
        packed, scales = numerics.random_mxfp4(count, outputs, inputs)
        saved[f"{name}_blocks"], saved[f"{name}_scales"] = packed.unflatten(-1, (-1, 16)), scales
        weights[name] = numerics.from_mxfp4(packed, scales).mT
    plain = [
        "model.layers.*.self_attn",
        "model.layers.*.mlp.router",
        "model.embed_tokens",
        "lm_head",
    ]
    return saved, {"quant_method": "mxfp4", "modules_to_not_convert": plain}


def _block_fp8(weights: Weights) -> tuple[Weights, dict[str, Any]]:
    saved, plain = dict(weights), []
    for name, value in list(weights.items()):
        if "language_model" in name and name.endswith(("_proj.weight", *_EXPERTS)):
            pair = numerics.to_block_fp8(value)
            weights[name] = numerics.from_block_fp8(*pair)
            stored = [part.mT if name.endswith(_EXPERTS) else part for part in pair]
            saved[name], saved[f"{name}_scale_inv"] = stored
        elif value.dim() == 2:
            plain.append(name.removesuffix(".weight"))
    return saved, {
        "quant_method": "fp8",
        "activation_scheme": "dynamic",
        "weight_block_size": [numerics.BLOCK, numerics.BLOCK],
        "ignored_layers": plain,
    }


def make(spec: Spec, folder: Path) -> Checkpoint:
    folder.mkdir(parents=True, exist_ok=True)
    architecture = getattr(architectures, spec["architecture"])(folder)
    config = copy.deepcopy(architecture.config)
    reference = architecture.model_class(architecture.config).float().eval()
    torch.manual_seed(0)
    shapes = {name: value.shape for name, value in sorted(reference.state_dict().items())}
    weights = {name: _random(name, shape).bfloat16() for name, shape in shapes.items()}
    _plant_reply(weights, architecture.reply)
    saved = dict(weights)
    if spec["weights"] != "bf16":
        quantize = {"mxfp4": _mxfp4, "block-fp8": _block_fp8}[spec["weights"]]
        saved, config.quantization_config = quantize(weights)
    reference.load_state_dict(weights)
    if damage := spec["damage"]:
        names = [name for name in saved if name.endswith(damage)]
        require(len(names) == 1, f"{len(names)} tensors end in {damage!r}; one must")
        saved[names[0]] = saved[names[0]].roll(1, dims=0)
    config.architectures, config.dtype = [architecture.model_class.__name__], "bfloat16"
    config.save_pretrained(folder)
    tensors = {name: value.contiguous() for name, value in saved.items()}
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return Checkpoint(folder, reference, architecture.processor)
