"""Applies the rules to a module's PTX, and names the instructions that ptxas still refuses."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from archwright.binary.reading import FormatError
from archwright.gpu.arch import Arch
from archwright.lowering.rules import RULES
from archwright.lowering.rules.rule import SCRATCH_TYPES, LoweringRule
from archwright.lowering.syntax import function_bodies, instructions, masked

HOPPER = Arch(9, 0, "a")

_OPCODES = "|".join(f"(?:{rule.opcode})" for rule in RULES)
_TARGET = re.compile(r"\.target\s+(sm_(\d+)[af]?)")
_SCRATCH = re.compile(r"%_(\w)\w*")
_RESERVED = re.compile(r"%_\w*|\$_(?:skip|next_block)\b")
_MULTIPROCESSOR = re.compile(r"%n?smid\b")
_HAS_ROOM = re.compile(r"\.entry\s+\w*flashinfergdn_kernels")
"""probes/compilers.py enlarges the buffers that these kernels index by %smid."""
_REFUSED_LINE = re.compile(r", line (\d+); (?:error|fatal)")
_OPCODE = re.compile(r"(?<![\w$%.@!])[a-z]\w*(?:\.[\w:]+)+")


@dataclass(frozen=True)
class LoweredPtx:
    text: bytes
    """Each instruction that no rule changed is on its original line."""
    rules: dict[str, int]
    """How often each rule was applied."""


def lower_ptx(ptx: bytes) -> LoweredPtx:
    """Rewrite PTX for 12.x, or plain PTX for an earlier GPU, as PTX for sm_90a.

    An instruction that has no rule stays as it is, so that ptxas refuses it if Hopper lacks it.
    """
    text = ptx.decode("latin-1")
    code = masked(text)
    target = _TARGET.search(code)
    if not target:
        raise FormatError("the PTX names no target")
    if int(target[2]) > 90 and int(target[2]) // 10 != 12:
        raise FormatError(f"PTX for {target[1]} cannot be lowered: only that for 12.x can")
    if reserved := _RESERVED.search(code):
        raise FormatError(f"the PTX uses the name {reserved[0]}, which is reserved for the rules")
    if _MULTIPROCESSOR.search(code) and not _HAS_ROOM.search(code):
        raise FormatError("no rule lowers %smid: Hopper has more multiprocessors than are shown")
    edits = {target.span(1): HOPPER.sm}
    bodies, counts = function_bodies(code), Counter[str]()
    for start, end, instruction in instructions(code, _OPCODES):
        rule = _rule_for(instruction.opcode)
        if rule.prologue:
            place = bisect_right(bodies, (start, True))
            body, is_kernel = bodies[place - 1] if place else (0, False)
            if not is_kernel:
                continue
            edits[body, body] = _block(rule.prologue)
        try:
            statements = rule.expand(instruction)
        except (ValueError, IndexError):
            raise FormatError(f"{instruction.opcode} has unexpected operands") from None
        if statements is not None:
            lines = "\n" * text.count("\n", start, end)
            edits[start, end] = _block(statements, instruction.guard) + lines
            counts[rule.name] += 1
    pieces, copied = [], 0
    for (start, end), replacement in sorted(edits.items()):
        pieces += [text[copied:start], replacement]
        copied = end
    return LoweredPtx("".join([*pieces, text[copied:]]).encode("latin-1"), dict(counts))


@cache
def _rule_for(opcode: str) -> LoweringRule:
    return next(rule for rule in RULES if re.fullmatch(rule.opcode, opcode))


def _block(statements: Sequence[str], guard: str = "") -> str:
    """Put statements on one line, in a scope of their own. Variables are declared outside it."""
    variables = "".join(f"{each}; " for each in statements if each.startswith("."))
    body = "".join(f"{each}; " for each in statements if not each.startswith("."))
    if guard:
        opposite = guard[1:] if guard.startswith("!") else f"!{guard}"
        body = f"@{opposite} bra $_skip; {body}$_skip: "
    scratch = {found[0]: SCRATCH_TYPES[found[1]] for found in _SCRATCH.finditer(body)}
    registers = "".join(f".reg .{kind} {name}; " for name, kind in scratch.items())
    return f"{variables}{{ {registers}{body}}}"


def refusal(ptx: bytes, output: str) -> str:
    """Name the instructions of the original PTX that ptxas's `output` complains of."""
    lines = ptx.decode("latin-1").split("\n")
    refused = (lines[int(number) - 1] for number in _REFUSED_LINE.findall(output))
    found = (opcode for line in refused for opcode in _OPCODE.findall(masked(line)))
    if opcodes := sorted(set(found)):
        return f"no rule lowers {', '.join(opcodes)}"
    return "ptxas refuses it for Hopper: " + " ".join(output.split())[:400]
