"""Each product against whole matrices, which are dealt to the threads as the PTX manual says."""

import math
import random
from itertools import product

import pytest

from support.hopper import Lowered
from support.small_floats import FORMATS, bits, decode

TYPES = ("e4m3", "e5m2", "e3m2", "e2m3", "e2m1")
REGISTERS = "{o0, o1, o2, o3}, {i0, i1, i2, i3}, {i4, i5}, {i6, i7, i8, i9}"
SELECTORS = """cvt.u16.u32 h0, i12; cvt.u16.u32 h1, i13; cvt.u16.u32 h2, i14; cvt.u16.u32 h3, i15;
"""


def codes(rng, kind, rows, depth, special):
    """With `special`, one element is the largest code, which is NaN in the FP8 types."""
    every = range(2 ** (1 + sum(FORMATS[kind])))
    finite = [code for code in every if math.isfinite(decode(code, kind))]
    matrix = [rng.choices(finite, k=depth) for _ in range(rows)]
    if special:
        matrix[rng.randrange(rows)][rng.randrange(depth)] = every[-1]
    return matrix


def register(row, kind, lane, half):
    width, count = (4, 8) if len(row) == 64 else (8, 4)
    first = half * len(row) // 2 + lane % 4 * count
    padding = 2 if (kind, width) == ("e2m1", 8) else 0
    return sum(code << (n * width + padding) for n, code in enumerate(row[first : first + count]))


def scale_word(rng, scales, byte):
    """Bytes and threads that the selectors do not name hold noise."""
    data = bytearray(rng.randbytes(4))
    data[byte : byte + len(scales)] = scales
    return int.from_bytes(data, "little")


def cell(lane, n):
    return lane // 4 + 8 * (n // 2), lane % 4 * 2 + n % 2


def check(run, rng, kinds, depth, scales=None, selectors=(0, 0, 0, 0), special=False):
    """`scales` is their type, and the codes for each row of A and each column of B."""
    a, b = codes(rng, kinds[0], 16, depth, special), codes(rng, kinds[1], 8, depth, False)
    c = [[rng.choice([0, rng.randint(-99, 99) / 8]) for _ in range(8)] for _ in range(16)]
    kind, a_scales, b_scales = scales or ("ue8m0", [[127]] * 16, [[127]] * 8)
    a_byte, a_thread, b_byte, b_thread = selectors
    rows = []
    for lane in range(32):
        group, place = divmod(lane, 4)
        row = [register(a[group + 8 * (n % 2)], kinds[0], lane, n // 2) for n in range(4)]
        row += [register(b[group], kinds[1], lane, half) for half in range(2)]
        row += [bits(c[m][n]) for m, n in (cell(lane, each) for each in range(4))]
        own_a = a_scales[group + 8 * (place % 2)] if place // 2 == a_thread else []
        own_b = b_scales[group] if place == b_thread else []
        rows.append([*row, scale_word(rng, own_a, a_byte), scale_word(rng, own_b, b_byte)])
    found = run([[*row, *selectors] for row in rows])
    block = depth // len(a_scales[0])
    for lane, each in product(range(32), range(4)):
        m, n = cell(lane, each)
        terms = [
            decode(a[m][k], kinds[0])
            * decode(a_scales[m][k // block], kind)
            * decode(b[n][k], kinds[1])
            * decode(b_scales[n][k // block], kind)
            for k in range(depth)
        ]
        expected = decode(bits(math.fsum([*terms, c[m][n]])), "f32")
        actual = decode(found[lane][each], "f32")
        # FP4 sums are exact. Hopper's FP8 products add up in about float32.
        slack = 0 if depth == 64 else sum(map(abs, [*terms, c[m][n]])) * 2**-20
        if math.isnan(expected):
            assert math.isnan(actual)
        else:
            assert actual == pytest.approx(expected, rel=2**-22, abs=slack + 2**-149)


def scale_cases(rng, kind, count):
    """Ordinary scales, then the ends of the range against each other, and NaN."""
    if kind == "ue8m0":
        ranges = [(range(120, 135),) * 2, ([0, 1, 2], [252, 253, 254]), ([254], [0])]
        ranges += [([0, 1], range(110, 140)), ([127, 127, 127, 255], [127] * 9 + [255])]
    else:
        ranges = [(range(127),) * 2, (range(9), [1, 126]), ([56, 56, 56, 127], [56] * 9 + [127])]
    for of_a, of_b in ranges:
        rows, columns = (
            [rng.choices(among, k=count) for _ in range(size)]
            for among, size in ((of_a, 16), (of_b, 8))
        )
        yield kind, rows, columns


def check_every_selector(rule, opcode, kinds, depth, kind, count):
    body = f"{SELECTORS}{opcode} {REGISTERS}, i10, {{h0, h1}}, i11, {{h2, h3}};"
    run, rng = Lowered(rule, body, 16, 4), random.Random(0)
    some_bytes = range(0, 4, count)
    for selectors in product(some_bytes, range(2), some_bytes, range(4)):
        check(run, rng, kinds, depth, next(scale_cases(rng, kind, count)), selectors)
    for scales in scale_cases(rng, kind, count):
        check(run, rng, kinds, depth, scales, special=True)


@pytest.mark.parametrize(
    ("form", "kind", "count"),
    [
        ("m16n8k64.row.col.kind::mxf4.block_scale", "ue8m0", 2),
        ("m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::2X", "ue8m0", 2),
        ("kind::mxf4nvf4.block_scale.scale_vec::4X.m16n8k64.row.col", "ue4m3", 4),
    ],
)
def test_fp4_with_block_scales(form, kind, count):
    opcode = f"mma.sync.aligned.{form}.f32.e2m1.e2m1.f32.{kind}"
    check_every_selector("FP4 mma with block scales", opcode, ("e2m1",) * 2, 64, kind, count)


@pytest.mark.parametrize("kinds", list(zip(TYPES, TYPES[1:] + TYPES[:1], strict=True)), ids=str)
def test_bytes_with_block_scales(kinds):
    form = "m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_vec::1X"
    opcode = f"mma.sync.aligned.{form}.f32.{'.'.join(kinds)}.f32.ue8m0"
    check_every_selector("mxf8f6f4 mma", opcode, kinds, 32, "ue8m0", 1)


@pytest.mark.parametrize("kinds", list(product(TYPES, TYPES)), ids=str)
def test_bytes_without_scales(kinds):
    opcode = f"mma.sync.aligned.kind::f8f6f4.m16n8k32.row.col.f32.{'.'.join(kinds)}.f32"
    run, rng = Lowered("f8f6f4 mma", f"{opcode} {REGISTERS};", 16, 4), random.Random(0)
    for special in (False, False, True):
        check(run, rng, kinds, 32, special=special)


def test_constant_selectors_and_an_accumulator_in_place():
    body = """mov.b32 o0, i6; mov.b32 o1, i7; mov.b32 o2, i8; mov.b32 o3, i9;
    mma.sync.aligned.m16n8k64.row.col.kind::mxf4.block_scale.f32.e2m1.e2m1.f32.ue8m0
    {o0, o1, o2, o3}, {i0, i1, i2, i3}, {i4, i5}, {o0, o1, o2, o3}, {i10}, {2, 1}, {i11}, {0, 3};"""
    run, rng = Lowered("FP4 mma with block scales", body, 16, 4), random.Random(0)
    check(run, rng, ("e2m1",) * 2, 64, next(scale_cases(rng, "ue8m0", 2)), (2, 1, 0, 3))
