"""Predicts the decode rate of one request from the bytes that the loaded model reads."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from archwright.core.models import Model
from archwright.engine.arguments import options_in
from archwright.environment.probing import Events
from archwright.gpu.hardware import Hardware
from archwright.rehearse.probes import events
from archwright.rehearse.probes.reads import DEPTH


class Prediction(Model):
    depth: int = DEPTH
    """The tokens that the one request already has."""
    reads: dict[str, int]
    """The parts of `bytes_per_token`: attention, experts, dense, head, kv_cache and state."""
    low: float | None = None
    high: float | None = None
    """With `low`, the error band of `decode_tokens_per_second`."""
    notes: tuple[str, ...] = ()
    """What it leaves out, or why it has no rate."""


def predict(
    seen: Events, hardware: Hardware, ranks: int, arguments: Sequence[str]
) -> dict[str, Any]:
    """The report's fields. A pipeline's stages read in turn, each as long as its slowest rank."""
    slowest: dict[int, dict[str, int]] = {}
    for each in sorted(seen.of(events.TokenReads), key=lambda each: sum(each.parts.values())):
        slowest[each.stage] = each.parts
    reads = sum(map(Counter, slowest.values()), Counter[str]())
    if not reads:
        return {}
    options, fit = options_in(arguments), hardware.card.decode
    rate = low = high = None
    notes = []
    if not fit:
        notes.append(f"No rate is predicted: too few measurements of {hardware.id} are known.")
    elif ranks > 1:
        notes.append("No rate is predicted for several GPUs, since their link decides it.")
    else:
        exact = fit.tokens_per_second(reads.total())
        rate, low, high = (round(exact * (1 + way * fit.error), 1) for way in (0, -1, 1))
        if reads.total() < fit.least_gb * 1e9:
            notes.append(f"The band is untested below {fit.least_gb:g} GB a token.")
        if options.get("enforce-eager"):
            notes.append("The rate assumes CUDA graphs, which --enforce-eager turns off.")
    if any(name.startswith("speculative-config.") for name in options):
        notes.append("This is without the draft, whose gain is not predicted.")
    return {
        "bytes_per_token": reads.total(),
        "decode_tokens_per_second": rate,
        "prediction": Prediction(
            reads=dict(reads.most_common()), low=low, high=high, notes=tuple(notes)
        ),
    }
