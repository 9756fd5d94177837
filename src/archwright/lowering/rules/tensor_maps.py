"""Tensor copies whose elements have four bits.

Follows "Sub-byte Types", `cp.async.bulk.tensor` and `tensormap.replace`. Hopper has no such type,
so shown_gpu.c describes the tensor in bytes and marks the map. A kernel still counts elements, so
its numbers for the innermost dimension are halved here. An odd one has no equivalent, and traps.
"""

from archwright.lowering.rules.rule import LoweringRule
from archwright.lowering.syntax import Instruction, elements, load_address, vector

MARK_OFFSET = 124
"""The last word of a tensor map. NVIDIA does not document it, and the driver leaves it 0."""
MARK = 0x34504621


def _halved(count: str, load_mark: str) -> list[str]:
    """Put `count` in %_rcount, in the units of the map whose mark `load_mark` reads."""
    return [
        load_mark,
        f"setp.eq.u32 %_pmarked, %_rmark, {MARK:#x}",
        f"mov.b32 %_rcount, {count}",
        "and.b32 %_rt, %_rcount, 1",
        "setp.ne.and.u32 %_podd, %_rt, 0, %_pmarked",
        "@%_podd trap",
        "@%_pmarked shr.s32 %_rcount, %_rcount, 1",
    ]


def _copy(instruction: Instruction) -> list[str]:
    code, operands = [], list(instruction.operands)
    for n, operand in enumerate(operands):
        if operand.startswith("[") and len(elements(operand)) == 2:
            tensor_map, coordinates = elements(operand)
            first, *others = elements(coordinates)
            code += load_address("%_dmap", tensor_map)
            code += _halved(first, f"ld.u32 %_rmark, [%_dmap+{MARK_OFFSET}]")
            operands[n] = f"[%_dmap, {vector(['%_rcount', *others])}]"
    return [*code, f"{instruction.opcode} {', '.join(operands)}"]


def _replace_size(instruction: Instruction) -> list[str] | None:
    address, dimension, size = instruction.operands
    if int(dimension, 0):
        return None
    space = "".join(f".{q}" for q in instruction.qualifiers if q in ("global", "shared::cta"))
    base, _, offset = elements(address)[0].partition("+")
    mark = f"ld.volatile{space}.u32 %_rmark, [{base}+{int(offset or '0', 0) + MARK_OFFSET}]"
    return [*_halved(size, mark), f"{instruction.opcode} {address}, 0, %_rcount"]


RULES = (
    LoweringRule(
        "tensor copy", r"cp(?:\.reduce)?\.async\.bulk(?:\.prefetch)?\.tensor\.[\w.:]+", _copy
    ),
    LoweringRule(
        "tensormap.replace of a size",
        r"tensormap\.replace\.tile\.(?:global|box)_dim\.[\w.:]+",
        _replace_size,
    ),
)
