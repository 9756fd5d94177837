"""Seeded checkpoints in the published layouts, each with the float32 model that it stands for."""

import copy
import fnmatch
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, TypedDict

import torch
from safetensors.torch import save_file
from torch import Tensor

from . import architectures, flaws, formats
from .formats import EXPERTS, Weights
from .verdict import require


class Spec(TypedDict, total=False):
    architecture: str
    """A function of `architectures`."""
    weights: str
    """`bf16`, or a function of `formats`."""
    flaw: str
    """A function of `flaws`."""
    damage: str
    """A shell pattern for the end of tensors' names. Their rows are saved out of order."""


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    reference: Any
    processor: Any
    reply: list[int]
    drafts: bool


def _random(name: str, shape: torch.Size) -> Tensor:
    """Every layer adds about as much as it is given, so that a fault in any of them shows."""
    noise = torch.randn(shape)
    if name.endswith(("embed_tokens.weight", "pos_embed.weight", "sinks")):
        return noise
    if name.endswith("A_log"):
        return noise - 3  # A recurrent state then remembers some twenty tokens.
    if name.endswith("bias"):
        return noise * 0.1
    if len(shape) == 1:
        return 1 + noise * 0.1
    inputs = shape[-1] if name.endswith(EXPERTS) else shape[1:].numel()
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


def _draft_head(weights: Weights) -> Weights:
    """One more layer like the last. It mostly passes on the embedding, so it knows the reply."""
    last = max(name.split(".")[2] for name in weights if name.startswith("model.layers."))
    head = {
        name.replace(f"model.layers.{last}.", "mtp.layers.0."): value.clone()
        for name, value in weights.items()
        if name.startswith(f"model.layers.{last}.")
    }
    norm = weights["model.norm.weight"]
    for name in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"):
        head[f"mtp.{name}.weight"] = norm.clone()
    hidden = _random("fc", torch.Size([len(norm)] * 2))
    return head | {"mtp.fc.weight": torch.cat([4 * torch.eye(len(norm)), hidden], 1).bfloat16()}


def make(spec: Spec, folder: Path) -> Checkpoint:
    folder.mkdir(parents=True, exist_ok=True)
    architecture = getattr(architectures, spec["architecture"])(folder)
    config = copy.deepcopy(architecture.config)
    reference = architecture.model_class(architecture.config).float().eval()
    torch.manual_seed(0)
    shapes = {name: value.shape for name, value in sorted(reference.state_dict().items())}
    weights = {name: _random(name, shape).bfloat16() for name, shape in shapes.items()}
    for name, layer in reference.named_modules():
        if "Norm" in type(layer).__name__ and not layer.weight.any():
            weights[f"{name}.weight"] -= 1  # Such a norm adds 1 to its weights.
    _plant_reply(weights, architecture.reply)
    saved = formats.split_experts(weights) if config.model_type == "qwen3_moe" else dict(weights)
    if spec["weights"] != "bf16":
        quantize = getattr(formats, spec["weights"].replace("-", "_"))
        saved, config.quantization_config = quantize(weights)
    if drafts := hasattr(config, "mtp_num_hidden_layers"):
        saved |= _draft_head(weights)
    reference.load_state_dict(weights)
    if flaw := spec.get("flaw"):
        getattr(flaws, flaw.replace("-", "_"))(saved)
    if damage := spec.get("damage"):
        names = fnmatch.filter(saved, f"*{damage}")
        require(names, f"no tensor's name ends in {damage!r}")
        saved |= {name: torch.cat([saved[name][-1:], saved[name][:-1]]) for name in names}
    config.architectures, config.dtype = [architecture.model_class.__name__], "bfloat16"
    config.save_pretrained(folder)
    tensors = {name: value.contiguous().clone() for name, value in saved.items()}
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return Checkpoint(folder, reference, architecture.processor, architecture.reply, drafts)
