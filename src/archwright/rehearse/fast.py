"""Adds what --fast asks for, and says what the rehearsal showed to have changed."""

from dataclasses import replace

from archwright.engine.arguments import options_in
from archwright.engine.quantizing import (
    OPTION,
    Quantization,
    describe,
    options_for,
    ways_to_quantize,
)
from archwright.engine.settings import Proposal, ServerSettings
from archwright.engine.speedups import Speedup, Speedups
from archwright.engine.upstream import DRAFT
from archwright.rehearse.report import Rehearsal
from archwright.rehearse.trials import Trial, Trials


def has_draft(settings: ServerSettings) -> bool:
    return any(name.startswith(f"{DRAFT}.") for name in options_in(settings.arguments))


def make_fast(start: Trial, speedups: Speedups, trials: Trials) -> Trial:
    wanted, before = list(speedups.for_fast(has_draft(start.settings))), start.passed
    ways = quantizations_for(before, speedups)
    proposals = [proposal_for(way, start.settings) for way in ways]
    if ways:
        wanted.insert(0, Speedup("quantising at load", tuple(proposals)))
    elif speedups.is_free("quantization") and speedups.is_free(OPTION):
        start = start.noting("--fast found no layer in 16 bits to quantise.")
    fast = trials.add(start, wanted)
    for way, proposal in zip(ways, proposals, strict=True):
        if proposal in fast.proposals:
            fast = _as_seen(fast, way, proposal)
    if before.bytes_per_token and (now := fast.passed.bytes_per_token):
        share = now / before.bytes_per_token
        return fast.noting(f"With --fast, a token reads {share:.2f} of the bytes that it did.")
    return fast


def quantizations_for(default: Rehearsal, speedups: Speedups) -> list[Quantization]:
    """Empty if the user has chosen a quantisation."""
    if not (speedups.is_free("quantization") and speedups.is_free(OPTION)):
        return []
    halved = speedups.is_free("kv-cache-dtype") and speedups.settings.request.facts.cache != "fp8"
    cache = default.prediction.reads.get("kv_cache", 0) if default.prediction and halved else 0
    return ways_to_quantize(default.layers, speedups.rules, default.bytes_per_token, cache // 2)


def proposal_for(way: Quantization, settings: ServerSettings) -> Proposal:
    options = options_for(way, unquantized=settings.request.facts.formats == {"none"})
    return Proposal(options, f"--fast quantises {describe(way)}.", changes_answers=True)


def _as_seen(fast: Trial, way: Quantization, proposal: Proposal) -> Trial:
    """vLLM passes over a layer that its model does not offer for quantising, without a word."""
    plain = {layer.name for layer in fast.passed.layers}
    if not (missed := {layer: each for layer, each in way.items() if layer.name in plain}):
        return fast
    done = {layer: each for layer, each in way.items() if layer not in missed}
    reason = f"--fast quantises {describe(done) or 'nothing'}. This vLLM ignores the request for "
    seen = replace(proposal, reason=f"{reason}{describe(missed)}.")
    proposals = tuple(seen if each == proposal else each for each in fast.proposals)
    chosen = tuple(
        replace(each, reason=seen.reason) if each.reason == proposal.reason else each
        for each in fast.settings.chosen
    )
    return replace(fast, proposals=proposals, settings=replace(fast.settings, chosen=chosen))
