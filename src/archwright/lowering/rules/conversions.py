"""Conversions to and from E2M1 and UE8M0, following the manual's section on `cvt`."""

from archwright.lowering.rules.rule import LoweringRule
from archwright.lowering.syntax import Instruction

_HALVES = ("%_rhigh", "%_rlow")


def _as_floats(instruction: Instruction) -> list[str]:
    """Put the two sources in `_HALVES`, as float32."""
    first, *others = instruction.operands[1:]
    if others:
        return [f"mov.b32 %_rhigh, {first}", f"mov.b32 %_rlow, {others[0]}"]
    return [f"and.b32 %_rhigh, {first}, 0xffff0000", f"shl.b32 %_rlow, {first}, 16"]


def _to_e2m1(instruction: Instruction) -> list[str]:
    """The code of a magnitude x is the least of 2x, x + 2 and x/2 + 4, rounded to even."""
    code = _as_floats(instruction)
    for value in _HALVES:
        code += [f"abs.f32 %_rsize, {value}", "min.f32 %_rsize, %_rsize, 6.0", "mov.b32 %_rcode, 7"]
        for slope, start in ((2.0, 0), (1.0, 2), (0.5, 4)):
            code += [f"mul.rn.f32 %_rt, %_rsize, {slope}", "cvt.rni.u32.f32 %_rt, %_rt"]
            code += [f"add.u32 %_rt, %_rt, {start}", "min.u32 %_rcode, %_rcode, %_rt"]
        # NaN becomes +6.
        code += [f"setp.num.f32 %_pnumber, {value}, {value}", f"shr.u32 %_rt, {value}, 31"]
        code += ["@%_pnumber mad.lo.u32 %_rcode, %_rt, 8, %_rcode", f"mov.b32 {value}, %_rcode"]
    packing = "mad.lo.u32 %_rt, %_rhigh, 16, %_rlow"
    return [*code, packing, f"cvt.u8.u32 {instruction.operands[0]}, %_rt"]


def _from_e2m1(instruction: Instruction) -> list[str]:
    """A table gives the upper byte of each float16, whose lower byte is 0."""
    to, source = instruction.operands
    return [
        f"cvt.u32.u8 %_rcodes, {source}",
        "and.b32 %_rt, %_rcodes, 0x77",
        "prmt.b32 %_rt, 0x3e3c3800, 0x46444240, %_rt",
        "prmt.b32 %_rt, %_rt, 0, 0x1404",
        "and.b32 %_ru, %_rcodes, 0x08",
        "mad.lo.u32 %_rt, %_ru, 0x1000, %_rt",
        "and.b32 %_ru, %_rcodes, 0x80",
        f"mad.lo.u32 {to}, %_ru, 0x1000000, %_rt",
    ]


def _to_ue8m0(instruction: Instruction) -> list[str]:
    code = _as_floats(instruction)
    largest = 254 if "satfinite" in instruction.qualifiers else 255
    for value in _HALVES:
        code += [f"and.b32 %_rsize, {value}, 0x7fffffff", f"shr.u32 {value}, %_rsize, 23"]
        if "rp" in instruction.qualifiers:
            # Code 0 stands for 2^-127, whose bits are 0x400000.
            code += ["and.b32 %_rt, %_rsize, 0x7fffff", "setp.gt.u32 %_pup, %_rsize, 0x400000"]
            code += ["setp.ne.and.u32 %_pup, %_rt, 0, %_pup", f"@%_pup add.u32 {value}, {value}, 1"]
        code += [f"min.u32 {value}, {value}, {largest}", "setp.gt.u32 %_pnan, %_rsize, 0x7f800000"]
        code += [f"@%_pnan mov.b32 {value}, 255"]
    packing = "prmt.b32 %_rt, %_rlow, %_rhigh, 0x40"
    return [*code, packing, f"cvt.u16.u32 {instruction.operands[0]}, %_rt"]


def _from_ue8m0(instruction: Instruction) -> list[str]:
    to, source = instruction.operands
    code = [f"cvt.u32.u16 %_rcodes, {source}"]
    for value, position in zip(_HALVES, (8, 0), strict=True):
        code += [f"bfe.u32 %_rt, %_rcodes, {position}, 8", f"shl.b32 {value}, %_rt, 7"]
        code += [f"max.u32 {value}, {value}, 0x40"]  # 2^-127 is subnormal.
        code += ["setp.eq.u32 %_pnan, %_rt, 255", f"@%_pnan mov.b32 {value}, 0x7fff"]
    return [*code, f"prmt.b32 {to}, %_rlow, %_rhigh, 0x5410"]


RULES = (
    LoweringRule("cvt to E2M1", r"cvt\.rn\.satfinite\.e2m1x2\.f32", _to_e2m1),
    LoweringRule("cvt from E2M1", r"cvt\.rn\.f16x2\.e2m1x2", _from_e2m1),
    LoweringRule("cvt to UE8M0", r"cvt\.r[zp](?:\.satfinite)?\.ue8m0x2\.(?:f32|bf16x2)", _to_ue8m0),
    LoweringRule("cvt from UE8M0", r"cvt\.rn\.bf16x2\.ue8m0x2", _from_ue8m0),
)
