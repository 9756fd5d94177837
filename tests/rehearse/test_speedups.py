"""Which faster settings `serve` takes, given how each rehearsal ends."""

import json
import re

import pytest

from archwright.engine.arguments import options_in, split_options
from archwright.engine.drafts import has_draft_head
from archwright.engine.quantizing import PlainLayer, describe, targets_for, ways_to_quantize
from archwright.engine.request import read_request
from archwright.engine.speed_rules import speed_rules
from archwright.rehearse.run import RefusedArgumentsError
from support.model_recipes import recipe, use_recipes
from support.verdicts import IN_EXPERTS, REFUSED, judge_with, result

BATCH, METHOD = "max-num-batched-tokens", "speculative-config.method"
DRAFT_EXPERTS = "speculative-config.moe-backend"
HEAD = PlainLayer(name="lm_head", kind="head", size=1158)
ATTENTION = PlainLayer(name="model.layers.0.attn.qkv_proj", kind="linear", size=1911)


@pytest.fixture
def serve(archwright, started, runtime):
    """Returns the outcome, and the options of the server if one was started."""

    def call(*words, model="./m"):
        started.clear()
        outcome = archwright("serve", model, "--venv", runtime.folder, *words)
        return outcome, options_in(started[0].words) if started else None

    return call


@pytest.fixture
def rehearsals(started, monkeypatch):
    return lambda judge: judge_with(monkeypatch, lambda case: judge(options_in(case.arguments)))


@pytest.fixture
def with_head(monkeypatch):
    monkeypatch.setattr("archwright.engine.drafts.has_draft_head", lambda _: True)


def test_one_rehearsal_is_enough_where_all_pass(serve, rehearsals, with_head):
    cases = rehearsals(lambda _: result("runs"))
    outcome, options = serve("--json")
    assert (len(cases), outcome.json["changes_answers"]) == (1, [])
    assert (options[BATCH], options[METHOD], options[DRAFT_EXPERTS]) == ("8192", "mtp", "triton")
    taper = options["speculative-config.num-speculative-tokens-per-batch-size"]
    assert [tokens for *_, tokens in taper] == [2, 1, 0]


def test_no_head_no_rehearsal_and_the_users_word(serve, rehearsals, monkeypatch):
    rehearsals(lambda _: result("runs"))
    assert METHOD not in serve()[1]
    monkeypatch.setattr("archwright.engine.drafts.has_draft_head", lambda _: True)
    assert not {METHOD, BATCH} & serve("--no-rehearsal")[1].keys()
    _, options = serve("--speculative-config", "None", "--max_num_batched_tokens=512")
    assert (METHOD in options, options[BATCH]) == (False, "512")


def refuse():
    raise RefusedArgumentsError("vLLM refuses these arguments")


@pytest.mark.parametrize(
    "fault",
    [
        lambda: result("fails", kernels=[REFUSED]),
        lambda: result("does-not-fit"),
        lambda: result("unknown"),
        lambda: result("runs", longest_context=9000, kv_cache_tokens=9000),
        refuse,
    ],
)
def test_a_draft_that_does_not_pass_drops_out_once(serve, rehearsals, with_head, fault):
    cases = rehearsals(lambda o: fault() if METHOD in o else result("runs", longest_context=99000))
    outcome, options = serve()
    assert (outcome.status, METHOD in options, options[BATCH]) == (0, False, "8192")
    assert "Left out the checkpoint's draft head" in outcome.stderr
    cases.clear()
    assert (serve()[1], cases) == (options, [])


def test_a_draft_gets_a_backend_and_room_of_its_own(serve, rehearsals, with_head):
    def judge(options):
        if options.get(DRAFT_EXPERTS) == "triton":
            return result("fails")
        crowded = METHOD in options and int(options.get("max-num-seqs", 256)) > 40
        return result("does-not-fit", most_sequences=40) if crowded else result("runs")

    rehearsals(judge)
    _, options = serve()
    assert (options[DRAFT_EXPERTS], options["max-num-seqs"]) == ("auto", "40")


def test_speedups_are_added_to_a_cure(serve, rehearsals, with_head):
    def judge(options):
        return result(
            "runs" if options.get("moe-backend") == "marlin" else "fails", failed_in=IN_EXPERTS
        )

    rehearsals(judge)
    _, options = serve()
    assert (options["moe-backend"], options[METHOD]) == ("marlin", "mtp")


@pytest.fixture
def known(hub, monkeypatch, tmp_path):
    """A model on Hugging Face, for which vLLM's recipe names a separate draft."""

    def add(draft):
        table = {"model": draft, "method": "eagle3", "num_speculative_tokens": 3}
        words = ["--attention-backend", "flashinfer", "--kv-cache-dtype", "fp8"]
        use_recipes(monkeypatch, tmp_path / "recipes", recipe("o/Known", draft=table, gb10=words))
        hub.add("o/Known", {"config.json": {"model_type": "llama"}})
        hub.add(draft, {"config.json": {"model_type": "llama"}, "model.safetensors": b"0" * 2000})

    return add


def test_a_separate_draft_is_named_and_fetched_only_for_fast(serve, rehearsals, known, hub):
    known("o/Draft")
    rehearsals(lambda _: result("runs"))
    outcome, options = serve(model="o/Known")
    assert re.search(r"o/Draft \(.*B\).*1\.8 to 2\.7.*--fast fetches", outcome.stderr)
    assert (options["attention-backend"], "kv-cache-dtype" in options) == ("flashinfer", False)
    assert (METHOD in options, hub.sent.get("model.safetensors", 0) < 2000) == (False, True)
    assert serve("--fast", model="o/Known")[1]["speculative-config.model"] == "o/Draft"
    assert hub.sent["model.safetensors"] >= 2000


def test_fast_passes_over_a_draft_that_is_known_to_lose(serve, rehearsals, known):
    known("o/gpt-oss-120b-Eagle3")
    rehearsals(lambda _: result("runs"))
    outcome, options = serve("--fast", model="o/Known")
    assert ("0.46 times" in outcome.stderr, METHOD in options) == (True, False)


@pytest.mark.parametrize("reaches_head", [True, False])
def test_fast_says_what_the_engine_really_quantised(serve, rehearsals, started, reaches_head):
    def judge(options):
        if "quantization" not in options:
            return result("runs", layers=[HEAD, ATTENTION], bytes_per_token=5150)
        return result("runs", layers=[] if reaches_head else [HEAD], bytes_per_token=2900)

    rehearsals(judge)
    outcome, options = serve("--fast", "--json")
    assert (options["quantization"], options["kv-cache-dtype"]) == ("online", "fp8")
    quantised, _, ignored = outcome.json["changes_answers"][0].partition("ignores")
    assert ("head" in quantised, "head" in ignored) == (reaches_head, not reaches_head)
    assert "reads 0.56 of the bytes" in outcome.stderr
    table = next(
        o.value for o in split_options(started[0].words) if o.name == "quantization-config"
    )
    assert len(table["targets"]) == 2
    assert options["kernel-config.linear-backend-per-quant.mixed-precision"] == "humming"


def test_fast_keeps_what_passes(serve, rehearsals):
    def judge(options):
        fails = options.get("kv-cache-dtype") == "fp8" or re.search("lm.head", json.dumps(options))
        return result(
            "fails" if fails else "runs",
            layers=[HEAD] if "quantization" in options else [HEAD, ATTENTION],
        )

    rehearsals(judge)
    outcome, _ = serve("--fast", "--json")
    assert outcome.json["changes_answers"] == ["--fast quantises 1 linear layer to FP8."]
    assert "Left out an FP8 cache" in outcome.stderr
    assert "quantization-config" not in json.dumps(serve("--fast", "-q", "fp8")[1])
    assert serve("--fast", "--no-rehearsal")[0].status == 2


@pytest.mark.parametrize(
    ("layers", "total", "expected"),
    [
        ([ATTENTION, HEAD], 3100, "1 linear layer to FP8, the output head to FP8"),
        ([ATTENTION, HEAD], 5150, "1 linear layer to NVFP4, the output head to INT4"),
        ([HEAD], 28000, "the output head to FP8"),
        (
            [ATTENTION, HEAD.model_copy(update={"tied": True})],
            3100,
            "1 linear layer to FP8, the output head to INT4",
        ),
    ],
)
def test_the_gentlest_quantisation_that_reaches_the_goal(layers, total, expected):
    assert describe(ways_to_quantize(layers, speed_rules("0.35.0"), total)[0]) == expected


def test_targets_name_exactly_the_plain_layers():
    every = [f"m.layers.{n}.{end}" for n in range(125) for end in ("o_proj", "o_proj2", "mlp.up")]
    plain = {name for at, name in enumerate(every) if at % 3 == 0 or at % 7 == 0} | {"m.out"}
    layers = [PlainLayer(name=name, kind="linear", size=1) for name in sorted(plain)]
    [(pattern, target)] = targets_for(
        ways_to_quantize(layers, speed_rules("0.35.0"), None)[0]
    ).items()
    others = ["m.out", "mxout", "m.out.x", "draft.m.layers.0.o_proj"]
    assert {name for name in (*every, *others) if re.match(pattern[3:], name)} == plain
    assert target == "fp8_per_channel"


@pytest.mark.parametrize(
    ("declared", "tensor", "kept"),
    [
        ({"text_config": {"mtp_num_hidden_layers": 1}}, "mtp.fc.weight", True),
        ({"num_nextn_predict_layers": 1}, "model.layers.61.eh_proj.weight", True),
        ({"num_nextn_predict_layers": 1}, "model.layers.6.mlp.weight", False),
        ({"num_nextn_predict_layers": 0}, "mtp.fc.weight", False),
    ],
)
def test_only_its_tensors_prove_a_head(hub, declared, tensor, kept):
    files = {"config.json": {"num_hidden_layers": 61} | declared, "a.safetensors": b"0"}
    hub.add(
        "o/M", files | {"model.safetensors.index.json": {"weight_map": {tensor: "a.safetensors"}}}
    )
    assert has_draft_head(read_request(["o/M"]).files) == kept
