"""The form of a rule."""

from collections.abc import Callable
from dataclasses import dataclass

from archwright.lowering.syntax import Instruction

SCRATCH_TYPES = {"p": "pred", "h": "b16", "r": "b32", "d": "b64"}
"""A rule's own registers begin with `%_` and one of these letters, and are declared for it."""


@dataclass(frozen=True)
class LoweringRule:
    name: str
    opcode: str
    """A regular expression for the whole opcode."""
    expand: Callable[[Instruction], list[str] | None]
    """Gives statements for Hopper, or None if the instruction needs no change.

    A destination may be a source too, so it is written only after all sources are read.
    """
    prologue: tuple[str, ...] = ()
    """Statements for the start of each kernel that holds the instruction."""
