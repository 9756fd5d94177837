"""Norm, activation, rotary embedding and the cache write."""

from collections.abc import Iterator

import torch
from torch import Tensor

from .numerics import Pair, normal

EPSILON = 1e-6


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    x = x.float()
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + EPSILON) * weight.float()


def norm(device: str) -> Iterator[Pair]:
    for tokens, width in ((1, 2880), (300, 4096)):
        x, residual, weight = normal(tokens, width), normal(tokens, width), normal(width)
        out = torch.empty_like(x, device=device)
        torch.ops._C.rms_norm(out, x.to(device), weight.to(device), EPSILON)
        yield Pair(f"rms_norm of {tokens} tokens", out, rms_norm(x, weight))
        fused = x.to(device, copy=True)
        torch.ops._C.fused_add_rms_norm(fused, residual.to(device), weight.to(device), EPSILON)
        expected = rms_norm(x.float() + residual.float(), weight)
        yield Pair(f"fused_add_rms_norm of {tokens} tokens", fused, expected)


def activation(device: str) -> Iterator[Pair]:
    for tokens in (1, 300):
        x = normal(tokens, 2 * 1536)
        out = torch.empty(tokens, 1536, dtype=x.dtype, device=device)
        torch.ops._C.silu_and_mul(out, x.to(device))
        gate, up = x.float().chunk(2, dim=-1)
        yield Pair(f"silu_and_mul of {tokens} tokens", out, torch.nn.functional.silu(gate) * up)


def rotary(device: str) -> Iterator[Pair]:
    tokens, heads, size = 70, 4, 64
    angles = torch.outer(torch.arange(512.0), 1e4 ** -torch.linspace(0, 1, size // 2))
    table = torch.cat([angles.cos(), angles.sin()], dim=-1).bfloat16()
    positions = torch.randint(512, (tokens,))
    inputs = normal(tokens, heads, size), normal(tokens, heads, size)
    query, key = (tensor.to(device, copy=True) for tensor in inputs)
    torch.ops._C.rotary_embedding(positions.to(device), query, key, size, table.to(device), True)
    cos, sin = table[positions, None].float().chunk(2, dim=-1)
    for label, before, after in zip(("query", "key"), inputs, (query, key), strict=True):
        first, second = before.float().chunk(2, dim=-1)
        turned = torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)
        yield Pair(f"rotary_embedding of the {label}", after, turned)


def cache(device: str) -> Iterator[Pair]:
    tokens, pages, page, heads, size = 70, 12, 16, 2, 128
    slots = torch.randperm(pages * page)[:tokens]
    inputs = [normal(tokens, heads, size) for _ in range(2)]
    caches = [normal(pages, page, heads, size) for _ in range(2)]
    written = [tensor.to(device, copy=True) for tensor in caches]
    one = torch.ones((), device=device)
    torch.ops._C_cache_ops.reshape_and_cache_flash(
        *(tensor.to(device) for tensor in inputs), *written, slots.to(device), "auto", one, one
    )
    for label, new, expected, actual in zip(("key", "value"), inputs, caches, written, strict=True):
        expected.view(-1, heads, size)[slots] = new
        yield Pair(f"the {label} cache", actual, expected, tolerance=0)
