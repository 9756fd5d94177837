"""Floating-point formats from their definitions, as references for the lowering rules."""

import math
import struct
from fractions import Fraction

FORMATS = {"e2m1": (2, 1), "e2m3": (2, 3), "e3m2": (3, 2), "e4m3": (4, 3), "e5m2": (5, 2)}
"""The bits of the exponent and of the mantissa."""
FORMATS |= {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23)}


def decode(code, kind):
    if kind == "ue8m0":
        return math.nan if code == 255 else 2.0 ** (code - 127)
    if kind == "ue4m3":
        return decode(code & 0x7F, "e4m3")
    exponent_bits, mantissa_bits = FORMATS[kind]
    sign = -1 if code >> (exponent_bits + mantissa_bits) & 1 else 1
    exponent, mantissa = code >> mantissa_bits & 2**exponent_bits - 1, code % 2**mantissa_bits
    if kind == "e4m3" and code & 0x7F == 0x7F:
        return math.nan
    if exponent_bits >= 5 and exponent == 2**exponent_bits - 1:
        return math.nan if mantissa else sign * math.inf
    bias = 2 ** (exponent_bits - 1) - 1
    return sign * (bool(exponent) + mantissa / 2**mantissa_bits) * 2.0 ** (max(exponent, 1) - bias)


def bits(value):
    """Round to float32, to nearest."""
    try:
        return struct.unpack("<I", struct.pack("<f", value))[0]
    except OverflowError:
        return bits(math.copysign(math.inf, value))


def rounded(exact, mode):
    """Round a nonzero Fraction to a float32's value."""
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    step = Fraction(2) ** (max(exponent, -126) - 23)
    way = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}[mode]
    value = math.copysign(float(way(exact / step) * step), exact)
    largest = decode(0x7F7FFFFF, "f32")
    if abs(value) <= largest:
        return value
    overflows = mode == "rn" or mode == ("rp" if exact > 0 else "rm")
    return math.copysign(math.inf if overflows else largest, exact)


def same(left, right):
    """Zeros differ by their sign, and all NaNs are alike."""
    return repr(float(left)) == repr(float(right))
