"""Finds instructions in PTX text, and splits their operands."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from archwright.binary.reading import FormatError

_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"', re.DOTALL)
_NAME = r"[\w$%]+"
_FUNCTION = re.compile(r"\.(entry|func)\b[^{;]*\{")


@dataclass(frozen=True)
class Instruction:
    opcode: str
    """With its qualifiers, such as `cvt.rn.f16x2.e2m1x2`."""
    operands: tuple[str, ...]
    guard: str = ""
    """The predicate, such as `%p1` or `!%p1`."""

    @property
    def qualifiers(self) -> list[str]:
        return self.opcode.split(".")[1:]

    def without(self, *qualifiers: str) -> str:
        """Return the opcode with these qualifiers left out."""
        return ".".join(part for part in self.opcode.split(".") if part not in qualifiers)


def masked(text: str) -> str:
    """Return `text` with spaces in place of comments and strings, so that offsets still hold."""
    return _COMMENT_OR_STRING.sub(lambda found: " " * len(found[0]), text)


def instructions(code: str, opcodes: str) -> Iterator[tuple[int, int, Instruction]]:
    """Yield the start, end and parts of each instruction whose opcode fits the pattern.

    `code` is masked text.
    """
    pattern = rf"(?:@\s*(!?)\s*({_NAME})\s+|(?<![\w$%.])(?<!::))({opcodes})(?![\w.:])([^;]*)(;?)"
    for found in re.finditer(pattern, code):
        negated, predicate, opcode, *_, operands, end = found.groups("")
        if not end:
            raise FormatError(f"{opcode} has no closing semicolon")
        yield found.start(), found.end(), Instruction(opcode, split(operands), negated + predicate)


def function_bodies(code: str) -> list[tuple[int, bool]]:
    """Return the offset after each function's opening brace, and whether it is a kernel."""
    return [(found.end(), found[1] == "entry") for found in _FUNCTION.finditer(code)]


def split(text: str) -> tuple[str, ...]:
    """Split a list at the commas outside brackets, and drop all white space."""
    items: list[str] = []
    depth = 0
    for piece in "".join(text.split()).split(","):
        if depth:
            items[-1] += f",{piece}"
        else:
            items.append(piece)
        depth += sum(map(piece.count, "{[(")) - sum(map(piece.count, "}])"))
    if depth:
        raise FormatError(f"the brackets in {text.strip()[:80]!r} do not match")
    return tuple(items)


def elements(operand: str) -> tuple[str, ...]:
    """Return what a vector or an address holds. A plain operand is its own only element."""
    return split(operand[1:-1]) if operand.startswith(("{", "[")) else (operand,)


def vector(names: Iterable[str]) -> str:
    return "{" + ", ".join(names) + "}"


def load_address(register: str, address: str) -> list[str]:
    """Return code that puts a 64-bit address such as `%rd1+-32` in a register."""
    base, _, offset = address.partition("+")
    return [f"mov.u64 {register}, {base}", f"add.s64 {register}, {register}, {offset or 0}"]
