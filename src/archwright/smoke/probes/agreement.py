"""Judges what an engine produced: log-probabilities, sampled tokens and the kernels that ran."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from .verdict import require

WORST_FACTOR = 6
"""How far one position may be beyond the tolerance, which holds for the mean of each part."""
_PLANTED_DRAFTS = 2


@dataclass
class Agreement:
    """Distances between two models' log-probabilities, by part, such as `image decode`."""

    parts: dict[str, list[float]] = field(default_factory=dict)
    drafts: tuple[int, int] | None = None
    """The tokens that were accepted and drafted. A draft head knows the planted reply."""

    def add(self, part: str, actual: Sequence[float], expected: Sequence[float]) -> None:
        """One position: the log-probabilities that each model gives the same tokens."""
        distance = fmean(abs(a - b) for a, b in zip(actual, expected, strict=True))
        self.parts.setdefault(part, []).append(math.inf if math.isnan(distance) else distance)

    def faults(self, tolerance: float) -> list[str]:
        require(self.parts, "the engine returned no log-probabilities")
        unused = self.drafts and self.drafts[0] < _PLANTED_DRAFTS
        return [self._acceptance()] * bool(unused) + [
            f"{part} is off by {fmean(each):.3f} on average and {max(each):.3f} at worst"
            for part, each in self.parts.items()
            if fmean(each) > tolerance or max(each) > WORST_FACTOR * tolerance
        ]

    def _acceptance(self) -> str:
        return "{} of {} drafted tokens were accepted".format(*self.drafts) if self.drafts else ""

    def __str__(self) -> str:
        positions = sum(map(len, self.parts.values()))
        mean, worst = max(map(fmean, self.parts.values())), max(map(max, self.parts.values()))
        text = f"{positions} positions within {mean:.3f} of transformers (worst {worst:.3f})"
        return "; ".join(filter(None, (text, self._acceptance())))


def check_draws(
    label: str, steps: Sequence[tuple[float, Sequence[float]]], best: int | None
) -> None:
    """`steps` pairs each drawn token's log-probability with the highest ones at that step.

    A request may draw only from its `best` tokens; with None, it must not always draw the first.
    """
    require(all(math.isfinite(drawn) for drawn, _ in steps), f"{label} drew an impossible token")
    if best is None:
        require(any(drawn < max(top) for drawn, top in steps), f"{label} only drew the best token")
    else:
        allowed = all(drawn >= sorted(top, reverse=True)[best - 1] for drawn, top in steps)
        require(allowed, f"{label} drew a token outside its best {best}")


def check_kernels(ran: Collection[str], expected: Mapping[str, str]) -> None:
    """`expected` gives each backend a pattern, which the name of some kernel that ran must fit."""
    missing = [
        backend
        for backend, pattern in expected.items()
        if not any(re.search(pattern, name) for name in ran)
    ]
    require(not missing, f"did not run: {', '.join(missing)}; the log lists the kernels that did")
