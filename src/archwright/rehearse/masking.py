"""Keeps the secrets among a rehearsal's arguments out of its log and its report."""

import re
from collections.abc import Sequence

from archwright.core.secrets import MASK, mask
from archwright.engine.arguments import masked

_SHORTEST = 4
"""A shorter secret would be found in ordinary words, so only its option's name gives it away."""


class Masker:
    """Knows the secrets by their values, since vLLM may print one without its name."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self.arguments = masked(arguments)
        found = {
            s for pair in zip(arguments, self.arguments, strict=True) for s in _replaced(*pair)
        }
        self._secrets = sorted((s for s in found if len(s) >= _SHORTEST), key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        return mask(text)


def _replaced(word: str, shown: str) -> list[str]:
    """The parts of `word` that `shown` hides."""
    match = re.fullmatch("(.*?)".join(map(re.escape, shown.split(MASK))), word, re.DOTALL)
    parts = match.groups() if match else ()
    return [text for part in parts for text in re.findall(r'"([^"]+)"', part) or [part]]
