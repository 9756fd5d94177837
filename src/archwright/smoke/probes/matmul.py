"""CUTLASS matrix products in FP8, INT8 and NVFP4. The row counts reach each tile size."""

from collections.abc import Iterator
from itertools import product

import torch
from torch import Tensor

from . import numerics
from .numerics import Pair, normal

COLUMNS, DEPTH = 512, 1024


def _output(rows: int, device: str) -> Tensor:
    return torch.zeros(rows, COLUMNS, dtype=torch.bfloat16, device=device)


def scaled_mm(device: str) -> Iterator[Pair]:
    weight = torch.randn(COLUMNS, DEPTH).to(numerics.FP8)
    weight_scales, bias = torch.rand(1, COLUMNS) + 0.5, normal(COLUMNS) * 8
    for rows in (1, 24, 100, 300):
        x, scales = torch.randn(rows, DEPTH).to(numerics.FP8), torch.rand(rows, 1) + 0.5
        out = _output(rows, device)
        torch.ops._C.cutlass_scaled_mm(
            out,
            x.to(device),
            weight.to(device).T,
            scales.to(device),
            weight_scales.to(device),
            bias.to(device),
        )
        expected = x.float() @ weight.float().T * scales * weight_scales + bias.float()
        yield Pair(f"cutlass_scaled_mm of {rows} rows", out, expected)


def block_scaled_mm(device: str) -> Iterator[Pair]:
    original = numerics.uneven(COLUMNS, DEPTH, numerics.BLOCK)
    weight, weight_scales = numerics.to_block_fp8(original, powers_of_two=False)
    for rows in (4, 68, 300):
        x, scales = numerics.to_block_fp8(numerics.uneven(rows, DEPTH, 1), 1, powers_of_two=False)
        by_column = scales.T.contiguous().to(device).T
        out = _output(rows, device)
        torch.ops._C.cutlass_scaled_mm(
            out, x.to(device), weight.to(device).T, by_column, weight_scales.to(device).T, None
        )
        plain = numerics.from_block_fp8(x, scales, rows=1)
        expected = plain @ numerics.from_block_fp8(weight, weight_scales).T
        yield Pair(f"cutlass_scaled_mm with block scales, of {rows} rows", out, expected)


def zero_point_mm(device: str) -> Iterator[Pair]:
    weight = torch.randint(-127, 128, (COLUMNS, DEPTH), dtype=torch.int8)
    weight_scales, bias = (torch.rand(1, COLUMNS) + 0.5) / 128, normal(COLUMNS) * 8
    sums = weight.sum(dim=1, dtype=torch.int32)[None]
    for rows, per_token in product((1, 24, 50, 100, 300), (False, True)):
        x = torch.randint(-128, 128, (rows, DEPTH), dtype=torch.int8)
        scales = (torch.rand(rows, 1) + 0.5) / 128
        zeros = torch.randint(20, 60, (rows if per_token else 1, 1), dtype=torch.int32)
        out = _output(rows, device)
        torch.ops._C.cutlass_scaled_mm_azp(
            out,
            x.to(device),
            weight.to(device).T,
            scales.to(device),
            weight_scales.to(device),
            (sums if per_token else sums * zeros).to(device),
            zeros.to(device) if per_token else None,
            bias.to(device),
        )
        expected = (x.float() - zeros) @ weight.float().T * scales * weight_scales + bias.float()
        yield Pair(f"cutlass_scaled_mm_azp of {rows} rows and {len(zeros)} zeros", out, expected)


def from_nvfp4(packed: Tensor, tiled_scales: Tensor, gain: Tensor) -> Tensor:
    """Scales lie in tiles of 128 rows by 4, with rows r, r + 32, r + 64 and r + 96 side by side."""
    values = numerics.unpack_fp4(packed.cpu())
    rows, groups = len(values), values.shape[1] // 16
    row, group = torch.arange(rows)[:, None], torch.arange(groups)
    tile = row // 128 * (groups // 4) + group // 4
    place = tile * 512 + row % 32 * 16 + row % 128 // 32 * 4 + group % 4
    scales = tiled_scales.cpu().float().flatten()[place]
    return values * scales.repeat_interleave(16, dim=1) / gain.cpu()


def _to_nvfp4(x: Tensor, device: str) -> tuple[Tensor, Tensor, Tensor]:
    rows, depth = x.shape
    gain = (numerics.FP8_MAX * numerics.FP4_MAX / x.float().abs().max()).to(device)
    packed = torch.zeros(rows, depth // 2, dtype=torch.uint8, device=device)
    scales = torch.zeros(-(-rows // 128) * 128, depth // 64, dtype=torch.int32, device=device)
    torch.ops._C.scaled_fp4_quant.out(x.to(device), gain, True, output=packed, output_scale=scales)
    return packed, scales.view(numerics.FP8), gain


def nvfp4(device: str) -> Iterator[Pair]:
    weight, weight_scales, weight_gain = _to_nvfp4(normal(COLUMNS, DEPTH), device)
    plain_weight = from_nvfp4(weight, weight_scales, weight_gain)
    for rows in (1, 150, 512):
        x = numerics.uneven(rows, DEPTH, 1).bfloat16()
        packed, scales, gain = _to_nvfp4(x, device)
        plain = from_nvfp4(packed, scales, gain)
        # Rounding normal numbers to four bits costs about 0.1.
        yield Pair(f"scaled_fp4_quant of {rows} rows", plain, x, tolerance=0.15)
        out = _output(rows, device)
        alpha = 1 / (gain * weight_gain)
        torch.ops._C.cutlass_scaled_fp4_mm(out, packed, weight, scales, weight_scales, alpha, None)
        yield Pair(f"cutlass_scaled_fp4_mm of {rows} rows", out, plain @ plain_weight.T)
