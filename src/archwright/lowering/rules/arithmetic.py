"""Floating-point forms that came with Blackwell.

Follows "Floating Point Instructions" and "Mixed Precision Floating Point Instructions".
"""

from archwright.lowering.rules.rule import LoweringRule
from archwright.lowering.syntax import Instruction

_ROUNDING = r"(?:\.r[nzmp])?"


def _pairs(instruction: Instruction) -> list[str]:
    to, *sources = instruction.operands
    code = []
    for n, source in enumerate(sources):
        code += [f"mov.b64 %_dt, {source}", f"mov.b64 {{%_rlow{n}, %_rhigh{n}}}, %_dt"]
    for half in ("%_rlow", "%_rhigh"):
        halves = ", ".join(f"{half}{n}" for n in range(len(sources)))
        code += [f"{instruction.without('f32x2')}.f32 {half}, {halves}"]
    return [*code, f"mov.b64 {to}, {{%_rlow, %_rhigh}}"]


def _mixed(instruction: Instruction) -> list[str]:
    to, *narrow, wide = instruction.operands
    kind = "bf16" if "bf16" in instruction.qualifiers else "f16"
    widened = [f"%_rwide{n}" for n in range(len(narrow))]
    code = [f"cvt.f32.{kind} {name}, {each}" for name, each in zip(widened, narrow, strict=True)]
    return [*code, f"{instruction.without('f32', kind)}.f32 {to}, {', '.join(widened)}, {wide}"]


def _of_three(instruction: Instruction) -> list[str] | None:
    to, *sources = instruction.operands
    if len(sources) != 3:
        return None
    read = "abs.f32" if "abs" in instruction.qualifiers else "mov.f32"
    code = [f"{read} %_rvalue{n}, {source}" for n, source in enumerate(sources)]
    of_two = instruction.without("abs")
    return [*code, f"{of_two} %_rt, %_rvalue0, %_rvalue1", f"{of_two} {to}, %_rt, %_rvalue2"]


RULES = (
    LoweringRule("f32x2 arithmetic", rf"(?:add|sub|mul|fma){_ROUNDING}(?:\.ftz)?\.f32x2", _pairs),
    LoweringRule(
        "mixed-precision arithmetic",
        rf"(?:add|sub|fma){_ROUNDING}(?:\.sat)?\.f32\.b?f16(?:\.sat)?",
        _mixed,
    ),
    LoweringRule("min and max of three", r"m(?:in|ax)(?:\.(?:ftz|NaN|abs))*\.f32", _of_three),
)
