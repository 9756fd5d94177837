"""Loads and stores of 256 bits, and the releasing form of `red.async`.

Follows the manual's sections on `ld`, `st` and `red.async`.
"""

from archwright.lowering.rules.rule import LoweringRule
from archwright.lowering.syntax import Instruction, elements, load_address

_QUALIFIERS = r"(?:\.[\w:]+)*"
_256_BITS = r"\.(?:v8\.[bsuf]32|v4\.[bsuf]64)"


def _by_element(instruction: Instruction) -> list[str]:
    """The memory model treats a vector access as one access for each element.

    An address that Blackwell would fault on, for its alignment, traps.
    """
    loads = instruction.opcode.startswith("ld")
    first, second, *policy = instruction.operands
    values, address = map(elements, (first, second) if loads else (second, first))
    hints = (part for part in instruction.qualifiers if part.startswith("L2::evict_"))
    opcode = instruction.without("v4", "v8", *hints)
    code = load_address("%_dat", address[0])
    code += ["and.b64 %_dt, %_dat, 31", "setp.ne.u64 %_pastray, %_dt, 0", "@%_pastray trap"]
    for n, value in enumerate(values):
        place = f"[%_dat+{n * 32 // len(values)}]"
        operands = [value, place] if loads else [place, value]
        code += [f"{opcode} {', '.join(operands + policy)}"] if value != "_" else []
    return code


def _at_once(instruction: Instruction) -> list[str]:
    """An asynchronous reduction may complete at any time, so also before the next instruction."""
    return [f"{instruction.without('async')} {', '.join(instruction.operands)}"]


RULES = (
    LoweringRule("256-bit ld", f"ld{_QUALIFIERS}{_256_BITS}", _by_element),
    LoweringRule("256-bit st", f"st{_QUALIFIERS}{_256_BITS}", _by_element),
    LoweringRule("red.async.release", rf"red\.async\.release{_QUALIFIERS}", _at_once),
)
