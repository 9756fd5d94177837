"""Which holes and scales in a loaded model are faults, and what follows from one."""

import math
from dataclasses import replace

import pytest

from archwright.environment.probing import Events
from archwright.gpu.hardware import find_hardware
from archwright.rehearse.alternatives import propose
from archwright.rehearse.device.trace import Trace
from archwright.rehearse.probes.coverage import Slot, Write, find_fault
from archwright.rehearse.verdict import judge
from support.verdicts import result


def linear(name, rows=100, written=(), layer=0, **rest):
    """`written` has the rows of each shard that the checkpoint gave."""
    slot = Slot(f"layers.{layer}.{name}", (rows,), rows * 4, rest.pop("kind", "linear"), **rest)
    for at, count in enumerate(written):
        slot.writes.add(Write(4 * sum(written[:at]), 4 * count, (count,)))
        slot.sources.add(f"shard{at}")
    return slot


def experts(name, shape=(4, 2), without=(), share=1.0, **rest):
    """Each half of each expert is written by itself, but for those in `without`."""
    size = math.prod(shape) * 4
    slot = Slot(f"layers.0.experts.{name}", shape, size, "experts", **{"least": 0.99, **rest})
    half = size // shape[0] // 2
    for at in set(range(2 * shape[0])) - set(without):
        slot.writes.add(Write(at * half, int(half * share), shape[2:]))
    return slot


WEIGHTS, CUTLASS = (4, 2, 100), "CutlassExpertsFp4"
UNEQUAL = [1, 1, 1, 1, 1, 2, 1, 1]
FAULTS = {
    "no tensor for layers.0.down.weight": [linear("down.weight")],
    "no tensor for layers.0.down.weight_scale": [linear("down.weight_scale", blank=False)],
    "no tensor for layers.1.norm.weight": [
        linear("norm.weight", written=[100], kind="other", blank=False),
        linear("norm.weight", layer=1, kind="other", blank=False),
    ],
    "part of layers.0.qkv.weight, from shard0, shard1": [linear("qkv.weight", written=[80, 10])],
    "part of layers.1.in.weight": [
        linear("in.weight", written=[99, 1]),
        linear("in.weight", written=[99], layer=1),
    ],
    "part of layers.0.up.weight_scale": [
        linear("up.weight", written=[50, 50]),
        linear("up.weight_scale", 2, [1], blank=False),
    ],
    "w13_weight for expert 2": [experts("w13_weight", WEIGHTS, without=[5])],
    "w13_weight for expert 0, 1, 2, ...": [experts("w13_weight", WEIGHTS, share=0.9)],
    "w13_input_scale for expert 1; Cutlass": [
        experts("w13_input_scale", without=[2, 3], backend=CUTLASS)
    ],
    "has 0 in": [experts("w13_input_scale", values=[1, 0] * 4, backend=CUTLASS)],
    "has nan in": [experts("w13_input_scale", values=[1, math.nan] * 4, backend="FlashInfer")],
    "1 and 2 for the gate and up projections of expert 2": [
        experts("w13_weight_scale_2", values=UNEQUAL, backend="MarlinExperts")
    ],
    "1 and 3 for its fused": [linear("up.weight_global_scale", 2, [1, 1], values=[1, 3])],
}
SOUND = {
    "padding that all layers share": [linear("in.weight", written=[99])],
    "padding that the constructor cleared": [linear("in.weight", written=[70], blank=False)],
    "padded experts": [experts("w13_weight", WEIGHTS, share=0.9, least=0.85)],
    "one scale of a projection fused on disk": [
        linear("qkv.weight", written=[100]),
        linear("qkv.weight_scale_2", 3, [1], values=[5, 0, 0]),
    ],
    "a default that no layer overrides": [linear("gate.bias", blank=False)],
    "tables that are made at load": [linear("up.g_idx"), linear("up.qzeros")],
    "loaded in another way": [linear("up.weight", claimed=True)],
    "no input scales for Marlin": [experts("w13_input_scale", without=range(8), backend="Marlin")],
    "a zero where the largest counts": [
        experts("w13_input_scale", values=[1, 0] * 4, backend="FlashInferExperts")
    ],
    "two scales for Humming": [experts("w13_weight_scale_2", values=UNEQUAL, backend="Humming")],
    "scales that were rounded": [experts("w13_weight_scale_2", values=[1, 1.004] * 4)],
    "FP8 scales, which vLLM reconciles": [experts("w13_weight_scale", values=UNEQUAL)],
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_fault_is_named(words):
    assert words in find_fault(FAULTS[words]).text


@pytest.mark.parametrize("case", SOUND)
def test_a_sound_checkpoint_has_none(case):
    assert find_fault(SOUND[case]) is None


def test_a_missing_tower_can_be_left_out():
    assert "--language-model-only" in find_fault([linear("fc.weight", in_tower=True)]).fix


@pytest.mark.parametrize(
    ("words", "in_draft", "advice"),
    [
        ("has 0 in", False, [("moe-backend", "marlin")]),
        ("has 0 in", True, [("speculative-config.moe-backend", "marlin")]),
        (
            "1 and 2 for the gate and up projections of expert 2",
            False,
            [("moe-backend", "humming")],
        ),
        ("w13_weight for expert 2", False, []),
        ("w13_weight for expert 2", True, [("speculative-config", "None")]),
    ],
)
def test_only_a_setting_that_reads_the_checkpoint_rightly_is_tried(words, in_draft, advice):
    fault = find_fault(FAULTS[words])
    fault = replace(fault, places=fault.places + ("the draft",) * in_draft)
    judged = judge(Trace(), Events([fault]))
    draft = ("--speculative-config", '{"method": "mtp"}')
    failed = result(judged.verdict, failed_in=judged.failed_in, arguments=draft)
    assert (judged.verdict, propose(failed, find_hardware("gb10"), [])) == ("fails", advice)
