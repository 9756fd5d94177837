"""MiniMax-M3's fused kernel, which norms and rotates queries and keys, and fills the cache."""

from collections.abc import Iterator
from itertools import product

import torch
from torch import Tensor
from vllm._custom_ops import fused_minimax_m3_qknorm_rope_kv_insert

from .numerics import FP8, Pair

TOKENS, HEADS, KEY_HEADS, SIZE, ROTATED, PAGE, EPSILON = 40, 8, 2, 128, 64, 16, 1e-6
_CACHES = {"auto": (None, 0.01), "fp8": (FP8, 0.05), "fp8_e5m2": (torch.float8_e5m2, 0.1)}
"""The type that each is read as, and what its rounding may cost."""


def _normed_and_rotated(x: Tensor, weight: Tensor, table: Tensor) -> Tensor:
    x = x.float().unflatten(1, (-1, SIZE))
    x = x * (x.square().mean(2, keepdim=True) + EPSILON).rsqrt() * (1 + weight.float())
    cos, sin = table.float()[:, None].chunk(2, dim=2)
    low, high, rest = x.split([ROTATED // 2, ROTATED // 2, SIZE - ROTATED], dim=2)
    return torch.cat([low * cos - high * sin, high * cos + low * sin, rest], dim=2)


def fused_insert(device: str) -> Iterator[Pair]:
    widths = [HEADS * SIZE, KEY_HEADS * SIZE, KEY_HEADS * SIZE]
    angles = torch.rand(TOKENS, ROTATED // 2) * 6
    for dtype, name in product((torch.bfloat16, torch.float16), _CACHES):
        stored, tolerance = _CACHES[name]
        qkv, weights = torch.randn(TOKENS, sum(widths)).to(dtype), torch.randn(2, SIZE).to(dtype)
        table = torch.cat([angles.cos(), angles.sin()], dim=1).to(dtype)
        positions, slots = torch.randperm(TOKENS), torch.randperm(4 * PAGE)[:TOKENS]
        shape = (4, KEY_HEADS, PAGE, 2 * SIZE)
        cache = torch.zeros(shape, dtype=torch.uint8 if stored else dtype, device=device)
        out = qkv.to(device, copy=True)
        fused_minimax_m3_qknorm_rope_kv_insert(
            out,
            *(each.to(device) for each in (*weights, table, positions)),
            HEADS,
            KEY_HEADS,
            ROTATED,
            EPSILON,
            slot_mapping=slots.to(device),
            kv_cache=cache,
            block_size=PAGE,
            kv_cache_dtype=name,
        )
        query, key, value = qkv.split(widths, dim=1)
        query = _normed_and_rotated(query, weights[0], table[positions])
        key = _normed_and_rotated(key, weights[1], table[positions])
        yield Pair(f"queries in {dtype}, with cache {name}", out[:, : widths[0]], query)
        entries = cache.cpu().view(stored or dtype).float()[slots // PAGE, :, slots % PAGE]
        expected = torch.cat([key, value.float().unflatten(1, (-1, SIZE))], dim=2)
        yield Pair(f"cache {name} of {dtype}", entries, expected, tolerance)
