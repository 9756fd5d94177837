"""Proposes other settings after a failed rehearsal: one new choice for each part that failed."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from archwright.core.models import Model, read_model
from archwright.engine.arguments import options_in
from archwright.engine.shared_memory import SHARE, largest_share
from archwright.gpu.hardware import Hardware
from archwright.rehearse.report import Rehearsal

Change = tuple[str, str]
"""An option's usual name and its new value, which is empty for a switch."""

UNDONE = {
    "attention-backend": "auto",
    "kv-cache-dtype": "auto",
    "linear-backend": "auto",
    "moe-backend": "auto",
}
"""The value that gives a choice back to vLLM."""
_DRAFT = "speculative-config"
_IN_DRAFT = re.compile(r"(?i)spec_?decode|speculat|mtp|eagle|draft|dflash|dspark")
_WEIGHTS_SHARE = 0.8
"""Weights that take more of a GPU's memory are unlikely to leave room for a KV cache."""


class _Alternative(Model):
    option: str
    value: str = ""
    when: re.Pattern[str] = re.compile("")
    unless: re.Pattern[str] | None = None


class _Part(Model):
    place: re.Pattern[str] = re.compile("(?!)")
    hint: re.Pattern[str] | None = None
    options: tuple[str, ...] = ()
    settings: tuple[_Alternative, ...]


class _Parts(Model):
    parts: tuple[_Part, ...]


@cache
def _parts() -> tuple[_Part, ...]:
    return read_model(_Parts, Path(__file__).with_name("alternatives.toml")).parts


def propose(
    failed: Rehearsal, hardware: Hardware, tried: Collection[Change], undo: Mapping[str, str] = {}
) -> list[Change]:
    """Empty if there is a fault that no setting is known to avoid.

    `undo` has the value that each of the user's own choices would have without them.
    """
    options = options_in(failed.arguments)
    in_use = {(name, "" if value is True else str(value)) for name, value in options.items()}
    in_use.add(("attention-backend", failed.backends.get("attention", "")))

    def first_new(changes: Iterator[Change]) -> Change | None:
        return next((each for each in changes if each not in tried and each not in in_use), None)

    if failed.verdict == "does-not-fit":
        return [change] if (change := first_new(_for_memory(failed, hardware, options))) else []
    chosen: dict[_Part | None, Change] = {}
    for places in failed.failed_in:
        if (part := _part_of(places)) not in chosen:
            if not (change := first_new(_for_part(part, places, failed, options, undo))):
                return []
            chosen[part] = change
    return list(chosen.values())


def _part_of(places: Sequence[str]) -> _Part | None:
    sure = (part for place in places for part in _parts() if part.place.search(place))
    likely = (part for part in _parts() if part.hint and any(map(part.hint.search, places)))
    return next(sure, None) or next(likely, None)


def _for_part(
    part: _Part | None,
    places: Sequence[str],
    failed: Rehearsal,
    options: Mapping[str, Any],
    undo: Mapping[str, str],
) -> Iterator[Change]:
    """A draft's own backend, then the user's choice undone, then the others, then no draft."""
    text = " ".join([failed.model, *failed.backends.values(), *failed.arguments, *places])
    fitting = [each for each in (part.settings if part else ()) if _applies(each, text, failed)]
    has_draft = any(name.startswith(f"{_DRAFT}.") for name in options)
    in_draft = has_draft and any(map(_IN_DRAFT.search, places))
    for each in fitting if in_draft else ():
        if each.option in ("moe-backend", "attention-backend"):
            yield f"{_DRAFT}.{each.option}", each.value
    yield from ((name, undo[name]) for name in (part.options if part else ()) if name in undo)
    yield from ((each.option, each.value) for each in fitting if not in_draft)
    if in_draft or (has_draft and not part):
        yield _DRAFT, "None"


def _applies(setting: _Alternative, text: str, failed: Rehearsal) -> bool:
    if setting.option.endswith("-backend"):
        offered = failed.choices.get(f"--{setting.option}")
        if offered is None or (offered and setting.value not in offered):
            return False
    return bool(setting.when.search(text)) and not (setting.unless and setting.unless.search(text))


def _for_memory(
    failed: Rehearsal, hardware: Hardware, options: Mapping[str, Any]
) -> Iterator[Change]:
    weights = (failed.weights_gib or 0) * 1024 / hardware.card.memory_mib
    if failed.most_sequences:
        yield "max-num-seqs", str(failed.most_sequences)
    if weights < _WEIGHTS_SHARE + 0.1 * (not hardware.gpu.integrated):
        if failed.longest_context and not failed.most_sequences:
            yield "max-model-len", str(failed.longest_context * 9 // 10)
        if hardware.gpu.integrated:
            most = largest_share(hardware)
            if most > max(weights, float(options.get(SHARE, 0))):
                yield SHARE, str(most)
        yield "max-num-seqs", "16"
    # Two machines or two cards are a usual step; more are not a setting but a purchase.
    if math.ceil(weights * failed.ranks / _WEIGHTS_SHARE) <= 2:
        yield "tensor-parallel-size", "2"
