"""Saves weights in the published quantised layouts.

Each function returns the tensors and the configuration to save, and leaves in `weights` the
numbers that they stand for.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from . import numerics

Weights = dict[str, Tensor]
EXPERTS = ("experts.gate_up_proj", "experts.down_proj")
_LARGEST_INPUT = 16
"""What a calibration would find for a layer's activations."""


def _by_expert(name: str, value: Tensor) -> Iterator[tuple[str, Tensor]]:
    """transformers holds all experts in one tensor, and Qwen3's checkpoints one for each."""
    if not name.endswith(EXPERTS):
        yield name, value
        return
    layer, _, fused = name.rpartition(".")
    parts = fused.removesuffix("_proj").split("_")
    for number, expert in enumerate(value):
        for part, rows in zip(parts, expert.chunk(len(parts)), strict=True):
            yield f"{layer}.{number}.{part}_proj.weight", rows


def split_experts(weights: Weights) -> Weights:
    """The tensors are views of those in `weights`."""
    return {part: rows for name in weights for part, rows in _by_expert(name, weights[name])}


def mxfp4(weights: Weights) -> tuple[Weights, dict[str, Any]]:
    saved = dict(weights)
    for name in [name for name in weights if name.endswith(EXPERTS)]:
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


def block_fp8(weights: Weights) -> tuple[Weights, dict[str, Any]]:
    saved, plain = dict(weights), []
    for name, value in list(weights.items()):
        if "language_model" in name and name.endswith(("_proj.weight", *EXPERTS)):
            pair = numerics.to_block_fp8(value)
            weights[name] = numerics.from_block_fp8(*pair)
            stored = [part.mT if name.endswith(EXPERTS) else part for part in pair]
            saved[name], saved[f"{name}_scale_inv"] = stored
        elif value.dim() == 2:
            plain.append(name.removesuffix(".weight"))
    return saved, {
        "quant_method": "fp8",
        "activation_scheme": "dynamic",
        "weight_block_size": [numerics.BLOCK, numerics.BLOCK],
        "ignored_layers": plain,
    }


def nvfp4(weights: Weights) -> tuple[Weights, dict[str, Any]]:
    """ModelOpt's layout. Projections that vLLM fuses have one global scale, as it needs."""
    weights.update({name: value.float() for name, value in weights.items()})
    saved, plain = {}, []
    for name, value in split_experts(weights).items():
        layer = name.removesuffix(".weight")
        if not layer.endswith("_proj"):
            saved[name] = value.bfloat16()
            plain += [layer] * (value.dim() == 2)
            continue
        rows, depth = value.shape
        packed = torch.randint(256, (rows, depth // 2), dtype=torch.uint8)
        scales = torch.exp2(torch.rand(rows, depth // 16) * 3 + 5).to(numerics.FP8)
        gain = torch.tensor(1 / (400 * depth**0.5))
        value.copy_(numerics.unpack_fp4(packed) * scales.float().repeat_interleave(16, 1) * gain)
        step = torch.tensor(_LARGEST_INPUT / (numerics.FP8_MAX * numerics.FP4_MAX))
        saved |= {name: packed, f"{name}_scale": scales, f"{name}_scale_2": gain}
        saved[f"{layer}.input_scale"] = step
    return saved, {
        "quant_method": "modelopt",
        "quant_algo": "NVFP4",
        "group_size": 16,
        "ignore": plain,
    }
