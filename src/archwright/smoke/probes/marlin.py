"""Marlin with bfloat16 activations: dense, and the MXFP4 experts that gpt-oss uses."""

from collections.abc import Iterator

import torch
from torch import Tensor
from vllm import _custom_ops as ops
from vllm.model_executor.layers.fused_moe.experts.marlin_moe import fused_marlin_moe
from vllm.model_executor.layers.quantization.utils import marlin_utils, marlin_utils_fp4
from vllm.scalar_type import scalar_types

from .numerics import Pair, from_mxfp4, normal, random_mxfp4

COLUMNS, DEPTH = 512, 1024


def _repack(packed: Tensor, scales: Tensor, device: str) -> tuple[Tensor, Tensor]:
    """Marlin's layout of 4-bit weights that come two to a byte, a row for each output."""
    columns, depth = len(packed), packed.shape[1] * 2
    words = packed.view(torch.int32).T.contiguous().to(device)
    group = depth // scales.shape[1]
    permuted = marlin_utils.marlin_permute_scales(scales.T.to(device), depth, columns, group)
    return ops.gptq_marlin_repack(words, depth, columns, 4), permuted


def _repack_mxfp4(packed: Tensor, scales: Tensor, device: str) -> tuple[Tensor, Tensor]:
    weight, permuted = _repack(packed, torch.exp2(scales.float() - 127).bfloat16(), device)
    return weight, marlin_utils_fp4.mxfp4_marlin_process_scales(permuted)


def _workspace(device: str) -> Tensor:
    return marlin_utils.marlin_make_workspace_new(torch.device(device, 0), max_blocks_per_sm=4)


def dense(device: str) -> Iterator[Pair]:
    packed, exponents = random_mxfp4(COLUMNS, DEPTH)
    scales = (torch.rand(COLUMNS, DEPTH // 128) + 0.5).bfloat16()
    integers = torch.stack([packed & 15, packed >> 4], dim=-1).flatten(1).float() - 8
    formats = [
        (
            scalar_types.uint4b8,
            _repack(packed, scales, device),
            integers * scales.float().repeat_interleave(128, dim=1),
        ),
        (
            scalar_types.float4_e2m1f,
            _repack_mxfp4(packed, exponents, device),
            from_mxfp4(packed, exponents),
        ),
    ]
    for kind, (weight, weight_scales), plain in formats:
        for rows in (1, 24, 300):
            x = normal(rows, DEPTH)
            out = ops.marlin_gemm(
                a=x.to(device),
                c=None,
                b_q_weight=weight,
                b_bias=None,
                b_scales=weight_scales,
                global_scale=None,
                b_zeros=None,
                workspace=_workspace(device),
                b_q_type=kind,
                size_m=rows,
                size_n=COLUMNS,
                size_k=DEPTH,
                use_fp32_reduce=True,
            )
            yield Pair(f"marlin_gemm of {rows} rows with {kind}", out, x.float() @ plain.T)


def _experts(count: int, rows: int, depth: int, device: str) -> tuple[Tensor, Tensor, Tensor]:
    packed, scales = random_mxfp4(count, rows, depth)
    each = [_repack_mxfp4(packed[expert], scales[expert], device) for expert in range(count)]
    as_bytes = torch.stack([scale.view(torch.uint8) for _, scale in each])
    weights = torch.stack([weight for weight, _ in each])
    return weights, as_bytes.view(torch.float8_e8m0fnu), from_mxfp4(packed, scales)


def experts(device: str) -> Iterator[Pair]:
    count, chosen, width, inner = 8, 4, 512, 256
    up, up_scales, plain_up = _experts(count, 2 * inner, width, device)
    down, down_scales, plain_down = _experts(count, width, inner, device)
    for tokens in (1, 24, 300):
        x = normal(tokens, width)
        shares, ids = torch.randn(tokens, count).softmax(-1).topk(chosen)
        out = fused_marlin_moe(
            hidden_states=x.to(device),
            w1=up,
            w2=down,
            bias1=None,
            bias2=None,
            w1_scale=up_scales,
            w2_scale=down_scales,
            topk_weights=shares.to(device),
            topk_ids=ids.int().to(device),
            quant_type_id=scalar_types.float4_e2m1f.id,
            workspace=_workspace(device),
        )
        gate, linear = torch.einsum("tw,eiw->tei", x.float(), plain_up).chunk(2, dim=-1)
        results = torch.einsum("tei,ewi->tew", torch.nn.functional.silu(gate) * linear, plain_down)
        routed = torch.zeros(tokens, count).scatter(1, ids, shares)
        expected = torch.einsum("te,tew->tw", routed, results)
        yield Pair(f"Marlin experts on {tokens} tokens", out, expected, tolerance=0.02)
