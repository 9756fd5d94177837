"""What a patch says of itself above its first diff: its kind, what it needs and what it assumes."""

import re
from dataclasses import dataclass
from typing import Literal, get_args

from archwright.core.errors import InputError
from archwright.core.text import listed
from archwright.recipe.patch import Patch
from archwright.source.premises import Premise, parse_premise

Kind = Literal["needed", "gating", "fix", "speed", "models"]

_FIRST_DIFF = re.compile(r"^(?:diff |--- )", re.M)
_FIELD = re.compile(r"^(kind|needs|assumes) *:(.*(?:\n[ \t]+\S.*)*)", re.M | re.I)


@dataclass(frozen=True)
class Header:
    kind: Kind
    needs: tuple[str, ...]
    """The file names of earlier patches."""
    assumes: tuple[Premise, ...]


def read_header(patch: Patch) -> Header:
    """A patch that names no kind is `needed`."""
    fields: dict[str, list[str]] = {"kind": [], "needs": [], "assumes": []}
    for name, value in _FIELD.findall(_FIRST_DIFF.split(patch.text, maxsplit=1)[0]):
        fields[name.lower()].append(" ".join(value.split()))
    named = ", ".join(fields["kind"]).lower() or "needed"
    kind = next((kind for kind in get_args(Kind) if kind == named), None)
    if not kind:
        raise InputError(
            f"{patch.name}: its Kind is {named!r}, not one of {listed(get_args(Kind))}"
        )
    needs = re.findall(r"[^,\s]+", " ".join(fields["needs"]))
    return Header(
        kind,
        tuple(name.removesuffix(".patch") + ".patch" for name in needs),
        tuple(parse_premise(text, patch.name) for text in fields["assumes"]),
    )
