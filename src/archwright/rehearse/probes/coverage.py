"""Judges what a checkpoint has filled of a model's parameters. vLLM itself checks few of them."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from .events import CheckpointFault

_NEVER_NEEDED = re.compile(r"g_idx|sort_indices|weight_shape|_ub$")
_INPUT_SCALE = re.compile(r"input_(global_)?scale$")
_GLOBAL_SCALE = re.compile(r"weight_(scale_2|global_scale)$")
_WEIGHT = re.compile(r"weight(_packed)?$")
_WITHOUT_INPUT_SCALES = re.compile(r"(?i)marlin|humming|a16|weightonly|FlashInferB12xExperts")
_PADDING = 0.02
"""A smaller hole that all such layers share is taken for padding."""
_TOLERANCE = 0.01
"""Fused projections may differ by this share in their global scales."""
_ANOTHER = "Take another checkpoint, or download or convert this one again."


class Write(NamedTuple):
    offset: int
    size: int
    """In bytes, as `offset` is."""
    shape: tuple[int, ...]


@dataclass
class Slot:
    """One parameter of the model."""

    name: str
    shape: tuple[int, ...]
    size: int
    kind: Literal["linear", "experts", "other"] = "other"
    blank: bool = True
    """Whether the model's constructor left it uninitialized."""
    backend: str = ""
    least: float = 1.0
    """The share of an expert that is sure to be no padding."""
    claimed: bool = False
    """Whether the model says that it has loaded it."""
    in_tower: bool = False
    writes: set[Write] = field(default_factory=set)
    sources: set[str] = field(default_factory=set)
    """The checkpoint's tensors that were being loaded at those writes."""
    values: Sequence[float] = ()
    """Of a scale that `needs_values`, flattened."""

    @property
    def layer(self) -> str:
        return self.name.rpartition(".")[0]

    @property
    def pattern(self) -> tuple[object, ...]:
        """The same for this parameter in every layer."""
        return re.sub(r"\.\d+\.", ".", self.name), self.shape

    @property
    def filled(self) -> int:
        return min(self.size, sum(write.size for write in self.writes))

    @property
    def needs_values(self) -> bool:
        scale = _INPUT_SCALE.search(self.name) or _GLOBAL_SCALE.search(self.name)
        return bool(scale) and self.kind != "other"

    def filled_by_expert(self) -> list[float]:
        each, filled = self.size // self.shape[0], [0.0] * self.shape[0]
        for offset, size, shape in self.writes:
            count = shape[0] if len(shape) == len(self.shape) else math.ceil(size / each)
            for expert in range(offset // each, min(offset // each + count, len(filled))):
                filled[expert] += size / count
        return [min(each, amount) for amount in filled]


def find_fault(slots: Sequence[Slot]) -> CheckpointFault | None:
    """Tensors that are missing come first, since no other backend cures them."""
    holes = list(_holes(slots))
    if missing := [(slot, text) for slot, text in holes if not _INPUT_SCALE.search(slot.name)]:
        only_towers = all(slot.in_tower for slot, _ in missing)
        fix = f"{_ANOTHER}{' For text alone, pass `--language-model-only`.' * only_towers}"
        return CheckpointFault(f"the checkpoint {_first(missing)}", fix)
    if unequal := list(_unequal(slots)):
        curable = all(slot.kind == "experts" for slot, _ in unequal)
        return CheckpointFault(
            f"the checkpoint {_first(unequal)}; {_backend(unequal)} would use one for all",
            "Take a checkpoint whose fused projections share their global scale.",
            ("fused_moe would misread unequal scales",) * curable,
        )
    holes += _unusable(slots)
    if used := [each for each in holes if not _WITHOUT_INPUT_SCALES.search(each[0].backend)]:
        kind = "moe" if used[0][0].kind == "experts" else "linear"
        return CheckpointFault(
            f"the checkpoint {_first(used)}; {_backend(used)} would scale activations by it",
            f"Choose a backend that needs no input scales, with `--{kind}-backend marlin`.",
            (f"layers/{kind}.py would misread input scales",),
        )
    return None


def _first(found: Sequence[tuple[Slot, str]]) -> str:
    return found[0][1] + (f" (and so for {len(found) - 1:,} more)" if found[1:] else "")


def _backend(found: Sequence[tuple[Slot, str]]) -> str:
    return found[0][0].backend or "vLLM"


def _holes(slots: Sequence[Slot]) -> Iterator[tuple[Slot, str]]:
    fullest: defaultdict[object, int] = defaultdict(int)
    for slot in slots:
        fullest[slot.pattern] = max(fullest[slot.pattern], slot.filled)
    weights = {slot.layer: slot for slot in slots if _WEIGHT.search(slot.name)}
    for slot in slots:
        if _NEVER_NEEDED.search(slot.name):
            continue
        if not slot.writes:
            if not slot.claimed and (fullest[slot.pattern] or _is_needed(slot)):
                yield slot, f"has no tensor for {slot.name}"
        elif slot.kind == "experts":
            filled = slot.filled_by_expert()
            enough = max(*filled, slot.least * slot.size / len(filled))
            if short := [str(at) for at, amount in enumerate(filled) if amount < enough]:
                which = ", ".join(short[:3]) + ", ..." * (len(short) > 3)
                yield slot, f"lacks all or part of {slot.name} for expert {which}"
        elif _lacks_a_shard(slot, weights.get(slot.layer, slot), fullest[slot.pattern]):
            yield slot, f"fills only part of {slot.name}, from {', '.join(sorted(slot.sources))}"


def _is_needed(slot: Slot) -> bool:
    """For a parameter that no layer was given. A constructor's own value may be meant to stay."""
    own = slot.name.rpartition(".")[2]
    if slot.kind != "other":
        return "zero" not in own and (slot.blank or "weight" in own or "scale" in own)
    return slot.blank or (own == "weight" and slot.pattern[0] == slot.name)


def _lacks_a_shard(slot: Slot, weight: Slot, fullest: int) -> bool:
    if slot.kind != "linear" or slot.filled == slot.size:
        return False
    if slot is not weight:
        # A projection that was fused on disk has one scale for all of its shards.
        return len(slot.sources) < len(weight.sources) and (slot.blank or "scale" in slot.name)
    return slot.filled < fullest or (slot.blank and slot.filled < slot.size * (1 - _PADDING))


def _unequal(slots: Sequence[Slot]) -> Iterator[tuple[Slot, str]]:
    """Humming alone keeps a global scale for each half of an expert."""
    for slot in slots:
        if not (slot.values and _GLOBAL_SCALE.search(slot.name)):
            continue
        if slot.kind == "linear":
            each = slot.size // len(slot.values)
            given = sorted({at for w in slot.writes for at in range(w.offset, w.offset + w.size)})
            rows = {"its fused projections": [slot.values[at // each] for at in given[::each]]}
        elif slot.shape[1:] == (2,) and "humming" not in slot.backend.lower():
            rows = {
                f"the gate and up projections of expert {at}": [*slot.values[2 * at : 2 * at + 2]]
                for at in range(slot.shape[0])
            }
        else:
            continue
        for whose, row in rows.items():
            if row and max(row) - min(row) > _TOLERANCE * max(row):
                shown = " and ".join(f"{value:.3g}" for value in dict.fromkeys(row))
                yield slot, f"has unequal scales in {slot.name}: {shown} for {whose}"
                break


def _unusable(slots: Sequence[Slot]) -> Iterator[tuple[Slot, str]]:
    """An expert that calibration never reached may have 0. FlashInfer takes the largest of all."""
    for slot in slots:
        if slot.values and _INPUT_SCALE.search(slot.name) and slot.filled == slot.size:
            per_expert = slot.kind == "experts" and slot.backend.startswith("CutlassExpertsFp4")
            least = min(slot.values) if per_expert else max(slot.values)
            if bad := [v for v in slot.values if not math.isfinite(v)] or [least] * (least <= 0):
                yield slot, f"has {bad[0]:g} in {slot.name}"
