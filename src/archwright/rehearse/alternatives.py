"""Proposes other settings after a failed rehearsal: one new choice for each part that failed."""

import math
import re
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

from archwright.core.models import Model, read_model
from archwright.engine.arguments import options_in
from archwright.gpu.hardware import Hardware
from archwright.rehearse.report import Rehearsal

Words = tuple[str, ...]
_WEIGHTS_SHARE = 0.8
"""Of a GPU's memory, above which a model is unlikely to leave room for a KV cache."""
_MOST_SHARED_MEMORY = 0.85
"""The largest share of an integrated GPU's memory that is ever proposed."""


class _Setting(Model):
    words: Words
    when: re.Pattern[str] = re.compile("")
    unless: re.Pattern[str] | None = None


class _Part(Model):
    place: re.Pattern[str] = re.compile("(?!)")
    settings: tuple[_Setting, ...]
    hint: re.Pattern[str] | None = None


class _Parts(Model):
    parts: tuple[_Part, ...]


@cache
def _parts() -> tuple[_Part, ...]:
    return read_model(_Parts, Path(__file__).with_name("alternatives.toml")).parts


def propose(failed: Rehearsal, hardware: Hardware, tried: Collection[Words]) -> list[Words]:
    """Empty if there is a fault that no setting is known to avoid."""
    in_use = {(name, str(value)) for name, value in options_in(failed.arguments).items()}
    in_use.add(("attention-backend", failed.backends.get("attention", "")))

    def is_new(words: Words) -> bool:
        changes = {(name, str(value)) for name, value in options_in(words).items()}
        return words not in tried and not changes <= in_use

    if failed.verdict == "does-not-fit":
        return list(filter(is_new, _for_memory(failed, hardware)))[:1]
    context = " ".join([failed.model, *failed.backends.values(), *failed.arguments])
    chosen: dict[_Part, Words] = {}
    for places in failed.failed_in:
        part = _part_of(places)
        if part in chosen:
            continue
        text = " ".join([context, *places])
        fitting = (s.words for s in part.settings if _applies(s, text, failed)) if part else ()
        if not (part and (words := next(filter(is_new, fitting), None))):
            return []
        chosen[part] = words
    return list(chosen.values())


def _part_of(places: Sequence[str]) -> _Part | None:
    sure = (part for place in places for part in _parts() if part.place.search(place))
    likely = (part for part in _parts() if part.hint and any(map(part.hint.search, places)))
    return next(sure, None) or next(likely, None)


def _applies(setting: _Setting, text: str, failed: Rehearsal) -> bool:
    option, *value = setting.words
    if option.endswith("-backend"):
        offered = failed.choices.get(option)
        if offered is None or (offered and value[0] not in offered):
            return False
    return bool(setting.when.search(text)) and not (setting.unless and setting.unless.search(text))


def _for_memory(failed: Rehearsal, hardware: Hardware) -> list[Words]:
    share = (failed.weights_gib or 0) * 1024 / hardware.card.memory_mib
    found: list[Words] = []
    if share < _WEIGHTS_SHARE + 0.1 * (not hardware.gpu.integrated):
        if failed.longest_context:
            found.append(("--max-model-len", str(failed.longest_context * 9 // 10)))
        if hardware.gpu.integrated:
            found.append(("--gpu-memory-utilization", str(_MOST_SHARED_MEMORY)))
        found.append(("--max-num-seqs", "16"))
    # Two machines or two cards are a usual step; more are not a setting but a purchase.
    if math.ceil(share * failed.ranks / _WEIGHTS_SHARE) <= 2:
        found.append(("--tensor-parallel-size", "2"))
    return found
