import math
import random
from fractions import Fraction
from itertools import product

import pytest

from support.hopper import Lowered
from support.small_floats import FORMATS, decode, rounded, same

OPERATIONS = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "fma": lambda a, b, c: a * b + c,
}


def edges(kind):
    """Zeros, subnormals, one, the largest number, infinities and NaN."""
    exponent, mantissa = FORMATS[kind]
    infinity, one = (2**exponent - 1) << mantissa, (2 ** (exponent - 1) - 1) << mantissa
    sizes = [0, 1, 2**mantissa - 1, one, one + 1, infinity - 1, infinity, infinity + 1]
    return sizes + [size | 1 << (exponent + mantissa) for size in sizes]


def samples(kinds):
    rng = random.Random(0)
    near_one = [
        [edges(k)[3] + rng.getrandbits(FORMATS[k][1] + 2) for k in kinds] for _ in range(500)
    ]
    return [*product(*map(edges, kinds)), *near_one]


def flushed(value, qualifiers):
    return math.copysign(0, value) if "ftz" in qualifiers and abs(value) < 2.0**-126 else value


def agrees(word, opcode, values):
    name, mode, *qualifiers = opcode.split(".")
    values = [flushed(value, qualifiers) for value in values]
    expected = OPERATIONS[name](*values)
    if all(map(math.isfinite, values)) and (exact := OPERATIONS[name](*map(Fraction, values))):
        expected = flushed(rounded(exact, mode), qualifiers)
    elif mode == "rm" and expected == 0:  # A sum that cancels is then -0.
        return decode(word, "f32") == 0
    if "sat" in qualifiers:
        return decode(word, "f32") == (0 if math.isnan(expected) else min(max(expected, 0), 1))
    return same(decode(word, "f32"), expected)


@pytest.mark.parametrize("opcode", ["add.rn", "sub.rm", "mul.rp", "add.rz.ftz", "fma.rn", "fma.rz"])
def test_pairs(opcode):
    count = 3 if "fma" in opcode else 2
    body = "".join(f"mov.b64 w{n}, {{i{n}, i{n + count}}};" for n in range(count))
    body += (
        f"{opcode}.f32x2 w0, {', '.join(f'w{n}' for n in range(count))}; mov.b64 {{o0, o1}}, w0;"
    )
    run, cases = Lowered("f32x2 arithmetic", body, 2 * count, 2), samples(["f32"] * count)
    rows = [[*low, *high] for low, high in zip(cases, cases[::-1], strict=True)]
    for row, (low, high) in zip(rows, run(rows), strict=True):
        values = [decode(word, "f32") for word in row]
        assert agrees(low, opcode, values[:count]), values
        assert agrees(high, opcode, values[count:]), values


@pytest.mark.parametrize("kind", ["f16", "bf16"])
@pytest.mark.parametrize("opcode", ["add.rn", "sub.rp", "add.rz.sat", "fma.rn", "fma.rm.sat"])
def test_mixed_precision(opcode, kind):
    kinds, operands = ([kind, kind], "h0, h1, i2") if "fma" in opcode else ([kind], "h0, i1")
    body = f"cvt.u16.u32 h0, i0; cvt.u16.u32 h1, i1; {opcode}.f32.{kind} o0, {operands};"
    run, rows = (
        Lowered("mixed-precision arithmetic", body, len(kinds) + 1, 1),
        samples([*kinds, "f32"]),
    )
    for row, (word,) in zip(rows, run(rows), strict=True):
        assert agrees(word, opcode, list(map(decode, row, [*kinds, "f32"]))), row


@pytest.mark.parametrize("qualifiers", ["", ".NaN", ".abs", ".ftz", ".ftz.NaN.abs"])
@pytest.mark.parametrize("choose", [min, max])
def test_extreme_of_three(choose, qualifiers):
    body = f"mov.b32 o0, i2; {choose.__name__}{qualifiers}.f32 o0, i0, i1, o0;"
    run, rows = Lowered("min and max of three", body, 3, 1), samples(["f32"] * 3)
    for row, (word,) in zip(rows, run(rows), strict=True):
        values = [flushed(decode(each, "f32"), qualifiers) for each in row]
        numbers = [abs(v) if "abs" in qualifiers else v for v in values if not math.isnan(v)]
        expected = choose(numbers, key=lambda v: (v, math.copysign(1, v)), default=math.nan)
        if "NaN" in qualifiers and len(numbers) < 3:
            expected = math.nan
        assert same(decode(word, "f32"), expected), values


@pytest.mark.parametrize("guard", ["p", "!p"])
def test_a_guard_is_kept(guard):
    body = (
        f"setp.ne.u32 p, i0, 0; @{guard} max.f32 o0, i1, i2, i3; @{guard} min.f32 o1, i1, i2, i3;"
    )
    found = Lowered("min and max of three", body, 4, 2)([[1, 5, 7, 6], [0, 5, 7, 6]])
    assert found == [(7, 5), (0, 0)][:: -1 if "!" in guard else 1]
