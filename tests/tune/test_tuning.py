"""What `serve --tune` makes of measurements. Taking them needs a GPU."""

import pytest

from archwright.core.errors import ArchwrightError
from archwright.engine.arguments import options_in
from archwright.tune.measuring import Measurement, disagreement
from support.verdicts import judge_with, result

RIGHT = [("a", {"a": -0.1, "b": -3.0}), ("c", {"c": -0.7, "d": -0.8})]
WRONG = [("z", {"z": -0.1, "a": -4.0}), ("z", {"z": -0.1})]


def measured(decode=10, answer=RIGHT, likelihood=-2.0):
    return Measurement(decode=decode, prefill=5000, answers=[answer], likelihood=likelihood)


@pytest.mark.parametrize(
    ("other", "agrees"),
    [
        (measured(answer=[RIGHT[0], ("d", {"d": -0.7, "c": -0.8})]), True),
        (measured(answer=[RIGHT[0], ("d", {"d": -0.1, "c": -2.5})]), False),
        (measured(answer=[("a", {"a": -0.9}), RIGHT[1]]), False),
        (measured(answer=WRONG), False),
        (measured(answer=RIGHT[:1]), False),
        (measured(likelihood=-2.5), False),
        (measured(likelihood=float("nan")), False),
    ],
)
def test_answers_may_differ_only_at_a_near_tie(other, agrees):
    assert (disagreement(measured(), other) is None) == agrees


@pytest.fixture
def serve(archwright, started, runtime, monkeypatch):
    """`on_gpu` gives the measurement for the attention and the experts' backend."""

    def backends(arguments):
        options = options_in(arguments)
        return options.get("attention-backend", "FLASH_ATTN"), options.get("moe-backend", "triton")

    def judge(case):
        attention, moe = backends(case.arguments)
        return result("runs", backends={"attention": attention, "moe": moe})

    def call(*words, on_gpu=None):
        def measure(_, settings, *rest):
            return on_gpu(*backends(settings.arguments))

        monkeypatch.setattr("archwright.tune.tuning.measure", measure)
        outcome = archwright("serve", "./m", "--venv", runtime.folder, "--json", *words)
        rows = {row["name"]: row for row in outcome.json.get("tuning") or ()}
        return rows, backends(started[-1].words) if outcome.status == 0 else None

    judge_with(monkeypatch, judge)
    return call


def test_the_fastest_that_agrees_wins_and_is_remembered(serve):
    def on_gpu(attention, moe):
        if attention == "FLASHINFER":
            return measured(99, WRONG, -9)
        return measured(10 + 2 * (attention == "TRITON_ATTN") + (moe == "flashinfer_cutlass"))

    rows, served = serve("--tune", on_gpu=on_gpu)
    assert served == serve()[1] == ("TRITON_ATTN", "flashinfer_cutlass")
    assert rows["FlashInfer's attention"]["dropped"].startswith("disagrees with our settings")
    assert rows["FlashAttention"]["dropped"] == "the same as our settings"
    assert rows["vLLM's defaults"]["decode_tokens_per_second"] == 10
    assert serve("--attention-backend", "FLASH_ATTN")[1] == ("FLASH_ATTN", "flashinfer_cutlass")
    assert serve("--kv-cache-dtype", "bfloat16")[1] == ("FLASH_ATTN", "triton")

    serve(
        "--tune", on_gpu=lambda attention, _: measured(10.1 if attention == "TRITON_ATTN" else 10)
    )
    assert serve()[1] == ("FLASH_ATTN", "triton")


def test_our_own_settings_may_be_the_wrong_ones(serve):
    def on_gpu(attention, _):
        if attention == "FLASHINFER":
            raise ArchwrightError("it crashed")
        return measured(50, WRONG, -9) if attention == "FLASH_ATTN" else measured()

    rows, served = serve("--tune", on_gpu=on_gpu)
    assert (served[0], "disagrees" in rows["our settings"]["dropped"]) == ("TRITON_ATTN", True)
    assert "it crashed" in rows["FlashInfer's attention"]["dropped"]


@pytest.mark.parametrize("word", ["--dry-run", "--no-rehearsal"])
def test_tuning_needs_real_starts(serve, word):
    assert serve("--tune", word) == ({}, None)
