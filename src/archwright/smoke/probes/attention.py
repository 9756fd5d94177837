"""FlashAttention 2, as Qwen-VL calls it: on a paged cache for text, and unmasked for images."""

from collections.abc import Iterator
from itertools import accumulate

import torch
from torch import Tensor
from vllm.vllm_flash_attn import flash_attn_varlen_func

from .numerics import Pair, normal

HEADS, KEY_HEADS, PAGE = 8, 2, 16


def _attend(query: Tensor, key: Tensor, value: Tensor, causal: bool) -> Tensor:
    key, value = (x.float().repeat_interleave(HEADS // x.shape[1], dim=1) for x in (key, value))
    scores = torch.einsum("qhd,khd->hqk", query.float(), key) / query.shape[-1] ** 0.5
    if causal:
        future = torch.ones(len(query), len(key)).triu(len(key) - len(query) + 1).bool()
        scores = scores.masked_fill(future, -torch.inf)
    return torch.einsum("hqk,khd->qhd", scores.softmax(-1), value)


def _starts(lengths: list[int], device: str) -> Tensor:
    return torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device=device)


def _paged(label: str, new: list[int], known: list[int], device: str) -> Pair:
    pages = -(-max(known) // PAGE)
    table = torch.randperm(len(new) * pages).view(len(new), pages)
    query = normal(sum(new), HEADS, 128)
    key, value = (normal(table.numel(), PAGE, KEY_HEADS, 128) for _ in range(2))
    out = flash_attn_varlen_func(
        *(tensor.to(device) for tensor in (query, key, value)),
        max_seqlen_q=max(new),
        cu_seqlens_q=_starts(new, device),
        max_seqlen_k=max(known),
        seqused_k=torch.tensor(known, dtype=torch.int32, device=device),
        block_table=table.int().to(device),
        causal=True,
        fa_version=2,
    )
    expected = [
        _attend(part, key[own].flatten(0, 1)[:length], value[own].flatten(0, 1)[:length], True)
        for part, own, length in zip(query.split(new), table, known, strict=True)
    ]
    return Pair(label, out, torch.cat(expected))


def _unmasked(size: int, device: str) -> Pair:
    lengths = [256, 60]
    inputs = [normal(sum(lengths), HEADS, size) for _ in range(3)]
    out = flash_attn_varlen_func(
        *(tensor.to(device) for tensor in inputs),
        max_seqlen_q=max(lengths),
        cu_seqlens_q=_starts(lengths, device),
        max_seqlen_k=max(lengths),
        cu_seqlens_k=_starts(lengths, device),
        fa_version=2,
    )
    parts = zip(*(tensor.split(lengths) for tensor in inputs), strict=True)
    expected = torch.cat([_attend(query, key, value, False) for query, key, value in parts])
    return Pair(f"unmasked attention with heads of {size}", out, expected)


def flash_attention(device: str) -> Iterator[Pair]:
    yield _paged("paged prefill", [200, 5, 1], [200, 37, 300], device)
    yield _paged("paged decode", [1, 1, 1], [700, 18, 129], device)
    for size in (64, 72, 80):
        yield _unmasked(size, device)
