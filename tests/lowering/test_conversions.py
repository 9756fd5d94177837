import math

import pytest

from support.hopper import Lowered
from support.small_floats import decode, same


def floats():
    """Every bfloat16, which includes each tie and each power of two, and its two neighbours."""
    return [((upper << 16) + step) % 2**32 for upper in range(2**16) for step in (-1, 0, 1)]


def nearest_e2m1(word):
    value = decode(word, "f32")
    if math.isnan(value):
        return 7
    size = min(abs(value), 6)
    return word >> 31 << 3 | min(range(8), key=lambda c: (abs(decode(c, "e2m1") - size), c % 2))


def power_of_two(word, upwards, finite):
    size = abs(decode(word, "f32"))
    if math.isnan(size):
        return 255
    fraction, exponent = math.frexp(min(max(size, 2.0**-127), 2.0**128))
    return min(exponent + 126 + (upwards and fraction > 0.5), 254 if finite else 255)


def test_to_e2m1():
    body = "cvt.rn.satfinite.e2m1x2.f32 byte, i0, i1; cvt.u32.u8 o0, byte;"
    run, values = Lowered("cvt to E2M1", body, 2, 1), floats()
    codes = list(map(nearest_e2m1, values))
    expected = [(high << 4 | low,) for high, low in zip(codes, codes[::-1], strict=True)]
    assert run(list(zip(values, values[::-1], strict=True))) == expected


def test_from_e2m1():
    run = Lowered("cvt from E2M1", "cvt.u8.u32 byte, i0; cvt.rn.f16x2.e2m1x2 o0, byte;", 1, 1)
    for pair, (word,) in enumerate(run([[pair] for pair in range(256)])):
        assert same(decode(word >> 16, "f16"), decode(pair >> 4, "e2m1"))
        assert same(decode(word & 0xFFFF, "f16"), decode(pair & 15, "e2m1"))


@pytest.mark.parametrize("source", ["f32", "bf16x2"])
@pytest.mark.parametrize("mode", ["rz", "rp", "rz.satfinite", "rp.satfinite"])
def test_to_ue8m0(mode, source):
    operands = "i0, i1" if source == "f32" else "t0"
    body = f"prmt.b32 t0, i1, i0, 0x7632; cvt.{mode}.ue8m0x2.{source} h0, {operands};"
    run = Lowered("cvt to UE8M0", f"{body} cvt.u32.u16 o0, h0;", 2, 1)
    values = floats() if source == "f32" else floats()[1::3]
    codes = [power_of_two(word, "rp" in mode, "satfinite" in mode) for word in values]
    expected = [(high << 8 | low,) for high, low in zip(codes, codes[::-1], strict=True)]
    assert run(list(zip(values, values[::-1], strict=True))) == expected


def test_from_ue8m0():
    run = Lowered("cvt from UE8M0", "cvt.u16.u32 h0, i0; cvt.rn.bf16x2.ue8m0x2 o0, h0;", 1, 1)
    for pair, (word,) in enumerate(run([[pair] for pair in range(2**16)])):
        assert same(decode(word >> 16, "bf16"), decode(pair >> 8, "ue8m0"))
        assert same(decode(word & 0xFFFF, "bf16"), decode(pair & 255, "ue8m0"))
