"""Calls FlashAttention 2 as vLLM can, with every kind of argument. Runs in the engine's Python."""

from itertools import product

import torch
from vllm.vllm_flash_attn import flash_attn_varlen_func

HEADS = 8
PAGE = 16


def call(dtype, size, kv_heads, lengths, paged, causal, window, alibi, softcap, splits):
    queries, keys = lengths

    def empty(*shape, dtype=dtype):
        return torch.empty(shape, dtype=dtype, device="cuda")

    def integers(values):
        return torch.tensor(values, dtype=torch.int32, device="cuda")

    pages = -(-keys // PAGE)
    if paged:
        cache = empty(pages, PAGE, kv_heads, size)
        layout = {"seqused_k": integers([keys]), "block_table": empty(1, pages, dtype=torch.int32)}
    else:
        cache, layout = empty(keys, kv_heads, size), {"cu_seqlens_k": integers([0, keys])}
    flash_attn_varlen_func(
        empty(queries, HEADS, size),
        cache,
        cache,
        max_seqlen_q=queries,
        cu_seqlens_q=integers([0, queries]),
        max_seqlen_k=keys,
        causal=causal,
        window_size=window,
        alibi_slopes=empty(HEADS, dtype=torch.float32) if alibi else None,
        softcap=softcap,
        num_splits=splits,
        fa_version=2,
        **layout,
    )


types = (torch.float16, torch.bfloat16)
sizes = [size - short for size in (32, 64, 96, 128, 192, 256) for short in (0, 8)]
either = (False, True)
# Decoding and prefill, in whole tiles and not, with a window that is shorter or longer.
lengths = ((1, 4096), (256, 256), (77, 333))
windows = (None, (127, 0), (127, 127), (8191, 0))
for arguments in product(
    types, sizes, (HEADS, 1), lengths, either, either, windows, either, (0.0, 30.0), (0, 1)
):
    call(*arguments)
# The longer the keys, the more splits there are to combine.
for dtype, size, power in product(types, sizes, range(6, 18)):
    call(dtype, size, 1, (1, 1 << power), True, True, None, False, 0.0, 0)
