"""Chooses what --fast quantises at load, among the layers that a checkpoint left in 16 bits."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from archwright.core.models import Model
from archwright.core.text import counted
from archwright.engine.speed_rules import LayerKind, SpeedRules, WeightFormat

OPTION = "quantization-config"
GOAL = 0.6
"""The part of its bytes that a model should still read for each token."""
_NEARLY = 1.1
_NUMBERED = re.compile(r"(.*?)(?:\.(\d+)\.(.*))?")


class PlainLayer(Model):
    """A layer of the loaded model that has 16 bits for each weight."""

    name: str
    """vLLM's name for it, which need not be the checkpoint's."""
    kind: LayerKind
    size: int
    """The bytes of it that one token reads."""
    tied: bool = False


Quantization = Mapping[PlainLayer, WeightFormat]


def ways_to_quantize(
    layers: Collection[PlainLayer], rules: SpeedRules, default_bytes: int | None, spared: int = 0
) -> list[Quantization]:
    """First the gentlest that reaches the goal, and then what to try if that one fails.

    Where none reaches it, the first is the gentlest that comes near the best. `spared` is what
    other settings take off `default_bytes`.
    """
    steps = [_with_formats(layers, names, rules) for names in rules.quantizations]
    if not any(steps):
        return []
    chosen = steps[0]
    if default_bytes:
        left = [default_bytes - spared - _saving(step) for step in steps]
        limit = max(GOAL * default_bytes, min(left))
        limit *= 1 if min(left) <= GOAL * default_bytes else _NEARLY
        chosen = next(step for step, size in zip(steps, left, strict=True) if size <= limit)
    gentlest_head = {layer: each for layer, each in steps[0].items() if layer.kind == "head"}
    headless = _without(chosen, "head")
    ways = [chosen, {**headless, **gentlest_head}, headless, _without(chosen, "experts")]
    ways.append(_without(steps[0], "head", "experts"))
    return [way for at, way in enumerate(ways) if way and way not in ways[:at]]


def _with_formats(
    layers: Iterable[PlainLayer], names: Mapping[LayerKind, str], rules: SpeedRules
) -> Quantization:
    formats = {layer: rules.formats[names[layer.kind]] for layer in layers if layer.kind in names}
    return {layer: each for layer, each in formats.items() if each.for_tied or not layer.tied}


def _saving(quantization: Quantization) -> float:
    return sum(layer.size * (1 - each.bits / 16) for layer, each in quantization.items())


def _without(quantization: Quantization, *kinds: LayerKind) -> Quantization:
    return {layer: each for layer, each in quantization.items() if layer.kind not in kinds}


def _by_kind(quantization: Quantization) -> Iterator[tuple[list[PlainLayer], WeightFormat]]:
    for kind in dict.fromkeys(layer.kind for layer in quantization):
        layers = [layer for layer in quantization if layer.kind == kind]
        yield layers, quantization[layers[0]]


def targets_for(quantization: Quantization) -> dict[str, Any]:
    """The `targets` of --quantization-config. They name these layers and no other."""
    return {
        f"re:({'|'.join(_patterns(layer.name for layer in layers))})$": each.target
        for layers, each in _by_kind(quantization)
    }


def options_for(quantization: Quantization, *, unquantized: bool) -> dict[str, Any]:
    """Without --quantization, vLLM would ignore the targets for an `unquantized` checkpoint."""
    method = {"quantization": "online"} if unquantized else {}
    needed = {name: value for each in quantization.values() for name, value in each.options.items()}
    return method | {OPTION: {"targets": targets_for(quantization)}} | needed


def _patterns(names: Iterable[str]) -> Iterator[str]:
    """Layers whose names differ only in their number share a pattern."""
    numbers: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for name in names:
        parts = _NUMBERED.fullmatch(name)
        assert parts
        if parts[2]:
            numbers[parts[1], parts[3]].append(parts[2])
        else:
            yield re.escape(name)
    ends: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for (start, end), found in numbers.items():
        ends[start, _any_of(found)].append(re.escape(end))
    for (start, number), found in ends.items():
        yield rf"{re.escape(start)}\.({number})\.({'|'.join(found)})"


def _any_of(numbers: Iterable[str]) -> str:
    by_tens: defaultdict[str, str] = defaultdict(str)
    for number in numbers:
        by_tens[number[:-1]] += number[-1]
    return "|".join(
        tens + (r"\d" if len(ones) == 10 else f"[{ones}]") for tens, ones in by_tens.items()
    )


def describe(quantization: Quantization) -> str:
    nouns = {"linear": "linear layer", "experts": "expert layer"}
    return ", ".join(
        f"{counted(len(layers), noun) if noun else 'the output head'} to {each.label}"
        for layers, each in _by_kind(quantization)
        for noun in [nouns.get(layers[0].kind)]
    )
