"""Matrix products of 4-, 6- and 8-bit floats, with and without block scales.

Follows "Block Scaling for mma.sync" and the fragments of `mma.m16n8k32` and `mma.m16n8k64`.
Hopper's tensor cores sum each scale block without its scales. The scales are then applied in
float64, where no pair of them overflows, and the total is rounded once.
"""

import struct

from archwright.lowering.rules.rule import LoweringRule
from archwright.lowering.syntax import Instruction, elements, vector

_SUMS = [f"%_rsum{n}" for n in range(4)]
_DOUBLED_E2M1 = "0x03020100, 0x0c080604"
"""Twice the magnitude of each code, as the bytes of a table for `prmt`."""
_AS_FP8 = {"e2m1": ("e4m3", 0x1C, 6), "e2m3": ("e4m3", 0x1F, 6), "e3m2": ("e5m2", 0x1F, 12)}
"""The FP8 type that reads a container's magnitude bits, those bits, and the difference in bias."""


def _double(value: float) -> str:
    return "0d" + struct.pack(">d", value).hex()


def _as_integers(source: str, name: str) -> list[str]:
    """Turn eight E2M1 numbers into signed bytes of twice their value, in NAME0 and NAME1.

    `prmt` gives 0 for a selector whose top bit is set, which is a negative number here.
    """
    code = [f"mov.b32 %_rcodes, {source}"]
    for half in range(2):
        code += [
            f"shr.u32 %_rt, %_rcodes, {16 * half}",
            f"prmt.b32 %_rplus, {_DOUBLED_E2M1}, %_rt",
            "xor.b32 %_rt, %_rt, 0x8888",
            f"prmt.b32 %_rminus, {_DOUBLED_E2M1}, %_rt",
            "or.b32 %_rplus, %_rplus, 0x80808080",  # No byte borrows from the next.
            "sub.u32 %_rt, %_rplus, %_rminus",
            f"xor.b32 {name}{half}, %_rt, 0x80808080",
        ]
    return code


def _as_fp8(source: str, to: str, kind: str) -> list[str]:
    if kind not in _AS_FP8:
        return [f"mov.b32 {to}, {source}"]
    return [
        f"and.b32 %_rt, {source}, 0x20202020",
        "shl.b32 %_rt, %_rt, 2",
        f"and.b32 {to}, {source}, {_AS_FP8[kind][1] * 0x01010101:#x}",
        f"or.b32 {to}, {to}, %_rt",
    ]


def _gather_scales(instruction: Instruction) -> list[str]:
    """Fetch the scale bytes of this thread's two rows and two columns of the result."""
    a_data, a_selector, b_data, b_selector = instruction.operands[4:]
    code = []
    for side, data, selector, first_lane, step in (
        ("row", a_data, a_selector, ["and.b32 %_rt, %_rlane, 28", "shl.b32 %_ru, %_ru, 1"], 1),
        ("column", b_data, b_selector, ["and.b32 %_rt, %_rlane, 3", "shl.b32 %_rt, %_rt, 3"], 4),
    ):
        byte, thread = elements(selector)
        code += [f"mov.b16 %_ht, {thread}", "cvt.u32.u16 %_ru, %_ht", *first_lane]
        code += ["add.u32 %_rt, %_rt, %_ru", f"mov.b32 %_rdata, {elements(data)[0]}"]
        code += [f"mov.b16 %_ht, {byte}", "mul.wide.u16 %_ru, %_ht, 8"]
        for n in range(2):
            code += [
                f"shfl.sync.idx.b32 %_r{side}{n}, %_rdata, %_rt, 31, 0xffffffff",
                f"shr.u32 %_r{side}{n}, %_r{side}{n}, %_ru",
                f"add.u32 %_rt, %_rt, {step}",
            ]
    return code


def _scale(name: str, block: int, kind: str) -> list[str]:
    """Decode one byte of %_rNAME into %_dNAME."""
    if kind == "ue4m3":
        return [
            f"bfe.u32 %_rt, %_r{name}, {8 * block}, 7",
            "cvt.u16.u32 %_ht, %_rt",
            "cvt.rn.f16x2.e4m3x2 %_rt, %_ht",
            "cvt.u16.u32 %_ht, %_rt",
            f"cvt.f64.f16 %_d{name}, %_ht",
        ]
    return [
        f"bfe.u32 %_rt, %_r{name}, {8 * block}, 8",
        "setp.eq.u32 %_pnan, %_rt, 255",
        f"mad.lo.u32 %_rt, %_rt, {1 << 20}, {(1023 - 127) << 20}",
        "selp.b32 %_rt, 0x7ff80000, %_rt, %_pnan",
        "mov.b32 %_ru, 0",
        f"mov.b64 %_d{name}, {{%_ru, %_rt}}",
    ]


def _total(instruction: Instruction, blocks: list[list[str]], kind: str, unit: float) -> list[str]:
    """Add up `blocks`, each of which leaves its sums, of type `kind`, in multiples of `unit`."""
    scaled = "block_scale" in instruction.qualifiers
    code = ["mov.u32 %_rlane, %laneid", "mov.b32 %_rzero, 0"]
    code += _gather_scales(instruction) if scaled else []
    code += [f"mov.f64 %_dtotal{n}, {_double(0)}" for n in range(4)]
    for block, summing in enumerate(blocks):
        code += summing
        for name in ("row0", "row1", "column0", "column1"):
            one = [f"mov.f64 %_d{name}, {_double(1)}"]
            code += _scale(name, block, instruction.qualifiers[-1]) if scaled else one
        for n in range(4):
            code += [
                f"cvt{'.rn' * (kind == 's32')}.f64.{kind} %_dt, {_SUMS[n]}",
                f"mul.rn.f64 %_dt, %_dt, %_drow{n // 2}",
                f"fma.rn.f64 %_dtotal{n}, %_dt, %_dcolumn{n % 2}, %_dtotal{n}",
            ]
    for n, addend in enumerate(elements(instruction.operands[3])):
        code += [f"mov.b32 %_rt, {addend}", "cvt.f64.f32 %_dt, %_rt"]
        code += [f"fma.rn.f64 %_dtotal{n}, %_dtotal{n}, {_double(unit)}, %_dt"]
    results = enumerate(elements(instruction.operands[0]))
    return code + [f"cvt.rn.f32.f64 {to}, %_dtotal{n}" for n, to in results]


def _mma(types: str, a: list[str], b: list[str]) -> str:
    operands = map(vector, (_SUMS, a, b, ["%_rzero"] * 4))
    return f"mma.sync.aligned.m16n8k32.row.col.{types} {', '.join(operands)}"


def _packed_fp4(instruction: Instruction) -> list[str]:
    """Each half of K is one integer product. A and B are reordered alike, which changes no sum."""
    a, b = map(elements, instruction.operands[1:3])
    types, left = "s32.s8.s8.s32", ["%_rupper0", "%_rlower0", "%_rupper1", "%_rlower1"]
    blocks = []
    for half in range(2):
        code = _as_integers(a[2 * half], "%_rupper") + _as_integers(a[2 * half + 1], "%_rlower")
        code += _as_integers(b[half], "%_rb")
        if "scale_vec::4X" not in instruction.qualifiers:
            blocks.append([*code, _mma(types, left, ["%_rb0", "%_rb1"])])
            continue
        # The first two threads of a quad hold one block of 16, and the other two the next.
        for pair in range(2):
            own = ["and.b32 %_rt, %_rlane, 2", f"setp.eq.u32 %_pown, %_rt, {2 * pair}"]
            own += [f"selp.b32 %_rown{n}, %_rb{n}, 0, %_pown" for n in range(2)]
            own += [_mma(types, left, ["%_rown0", "%_rown1"])]
            blocks.append(own if pair else code + own)
    return _total(instruction, blocks, "s32", 0.25)


def _one_to_a_byte(instruction: Instruction) -> list[str]:
    kinds = [part for part in instruction.qualifiers if part.startswith("e")]
    if not _AS_FP8.keys() & kinds and "block_scale" not in instruction.qualifiers:
        return [f"{instruction.without('kind::f8f6f4')} {', '.join(instruction.operands)}"]
    code, registers, types, bias = [], [], [], 0
    for side, kind, operand in zip("ab", kinds, instruction.operands[1:3], strict=True):
        registers.append([f"%_r{side}{n}" for n in range(len(elements(operand)))])
        for source, to in zip(elements(operand), registers[-1], strict=True):
            code += _as_fp8(source, to, kind)
        fp8, _, difference = _AS_FP8.get(kind, (kind, 0, 0))
        types.append(fp8)
        bias += difference
    product = _mma(f"f32.{'.'.join(types)}.f32", *registers)
    return _total(instruction, [[*code, product]], "f32", 2.0**bias)


def _opcode(shape: str, kind: str, types: str) -> str:
    """Compilers write the layout, kind and shape in different orders."""
    anywhere = rf"(?=[\w.:]*\.{shape}\.)(?=[\w.:]*\.kind::{kind}\.)"
    others = r"sync|aligned|row|col|m16n8k\d\d|kind::\w+|block_scale|scale_vec::[124]X"
    return rf"mma{anywhere}(?:\.(?:{others}))+\.f32\.{types}"


_ANY_TWO = r"(?:(?:e4m3|e5m2|e3m2|e2m3|e2m1)\.){2}f32"
RULES = (
    LoweringRule(
        "FP4 mma with block scales",
        _opcode("m16n8k64", "mxf4(?:nvf4)?", r"e2m1\.e2m1\.f32\.(?:ue8m0|ue4m3)"),
        _packed_fp4,
    ),
    LoweringRule(
        "mxf8f6f4 mma", _opcode("m16n8k32", "mxf8f6f4", rf"{_ANY_TWO}\.ue8m0"), _one_to_a_byte
    ),
    LoweringRule("f8f6f4 mma", _opcode("m16n8k32", "f8f6f4", _ANY_TWO), _one_to_a_byte),
)
