"""What `serve` does with each verdict. The rehearsal itself has tests of its own."""

import json

import pytest

from archwright.core.errors import ArchwrightError
from archwright.engine.arguments import options_in
from archwright.rehearse.report import Compile
from archwright.rehearse.run import RefusedArgumentsError
from support.gpus import set_memory
from support.verdicts import IN_EXPERTS, judge_with, result

DRAFT = ("--speculative-config", '{"method": "mtp", "num_speculative_tokens": 2}')


@pytest.fixture
def verdict(started, monkeypatch):
    """Sets how rehearsals end unless they have the options `passing`, and returns their cases."""

    def set_to(verdict, passing=None, **rest):
        def judge(case):
            cured = passing and passing.items() <= options_in(case.arguments).items()
            return result("runs" if cured else verdict, **{"failed_in": IN_EXPERTS} | rest)

        return judge_with(monkeypatch, judge)

    return set_to


@pytest.fixture
def serve(archwright, started, runtime):
    return lambda *words: archwright("serve", "./m", "--venv", runtime.folder, *words)


def test_a_model_that_runs(serve, verdict, started):
    sampler = Compile(compiler="FlashInfer", name="sampling", files=3, cpu_seconds=240)
    cases = verdict("runs", compiles=[sampler])
    outcome = serve("--port", "8001", "--api-key", "s3cret", "s3cret2", "-tp", "1", "--json")
    assert options_in(cases[0].arguments) == {
        "gpu-memory-utilization": "0.7",
        "max-model-len": "auto",
        "max-num-batched-tokens": "8192",
        "tensor-parallel-size": "1",
    }
    assert options_in(started[0].words)["api-key"] == ["s3cret", "s3cret2"]
    assert "FlashInfer's sampling, an estimated 4 min" in outcome.stderr
    assert "s3cret" not in outcome.stdout + outcome.stderr


@pytest.mark.parametrize(
    ("own", "host"),
    [([], "127.0.0.1"), (["--host", "0.0.0.0"], "0.0.0.0"), (["--uds", "/run/v"], None)],
)
def test_only_this_machine_can_connect_unless_the_user_says(serve, started, own, host):
    serve("--no-rehearsal", *own)
    assert options_in(started[0].words).get("host") == host
    assert started[0].words.count("--host") == bool(host)


def test_usage_statistics_are_off_unless_the_user_has_chosen(serve, started, monkeypatch):
    serve("--no-rehearsal")
    monkeypatch.setenv("VLLM_NO_USAGE_STATS", "0")
    serve("--no-rehearsal")
    assert [each.variables["VLLM_NO_USAGE_STATS"] for each in started] == ["1", "0"]


@pytest.mark.parametrize(
    ("total", "used", "share"), [(121, 6, 0.7), (121, 34, 0.56), (61, 6, 0.58)]
)
def test_the_share_and_the_rehearsal_follow_the_real_memory(
    serve, verdict, started, monkeypatch, total, used, share
):
    cases = verdict("runs")
    set_memory(monkeypatch, total, used)
    serve()
    assert float(options_in(started[0].words)["gpu-memory-utilization"]) == pytest.approx(
        share, abs=0.011
    )
    assert cases[0].hardware.card.memory_mib == total << 10


def test_a_start_that_would_freeze_the_machine_is_refused(serve, started, monkeypatch):
    set_memory(monkeypatch, 121, 34)
    refused = serve("--gpu-memory-utilization", "0.7")
    assert (refused.status, "lower it to 0.5" in refused.stderr) == (1, True)
    set_memory(monkeypatch, 121, 110)
    assert ("Stop other programs" in serve().stderr, started) == (True, [])


@pytest.mark.parametrize(
    ("first", "passing", "outcome"),
    [
        ("runs", None, "runs"),
        ("fails", None, "fails"),
        ("fails", {"moe-backend": "marlin"}, "runs"),
    ],
)
def test_the_verdict_and_the_compiled_modules_are_those_of_the_settings_that_are_served(
    serve, verdict, runtime, tmp_path, first, passing, outcome
):
    (library := tmp_path / "sampling.so").write_bytes(b"machine code")
    compiles = [
        Compile(compiler="FlashInfer", name=file.stem, files=3, cpu_seconds=240, library=str(file))
        for file in (library, tmp_path / "pruned.so")
    ]
    verdict(first, passing, compiles=compiles)
    before = sorted(runtime.folder.rglob("*"))
    assert serve("--force", "--json", "--dry-run").json["rehearsal"] == outcome
    assert sorted(runtime.folder.rglob("*")) == before

    served = serve("--force", "--json")
    kept = {name: file.read_bytes() for name, file in runtime.warmed.items()}
    assert kept == ({"sampling": b"machine code"} if outcome == "runs" else {})
    assert ("compiles FlashInfer's pruned, an" in served.stderr) == (outcome == "runs")


def test_a_setting_that_cures_a_fault_replaces_ours_but_not_the_users(serve, verdict, started):
    verdict("fails", {"moe-backend": "marlin"})
    assert "a rehearsal fails: the cause" in serve().stderr
    assert ("marlin" in started[0].words, "triton" in started.pop().words) == (True, False)

    refused = serve("--moe_backend=triton")
    assert (refused.status, started) == (1, [])
    assert "passes a rehearsal with --moe_backend marlin" in refused.stderr


def test_the_users_own_choice_is_undone_first(serve, verdict):
    cases = verdict("fails", {"moe-backend": "auto"}, fix="Set VLLM_USE_DEEP_GEMM=0.")
    refused = serve("--moe-backend", "deep_gemm")
    tried = [options_in(case.arguments)["moe-backend"] for case in cases]
    assert tried == ["deep_gemm", "deep_gemm", "auto"]  # The first has our batch size too.
    assert "DEEP_GEMM" not in refused.stderr


def test_a_draft_gets_a_backend_of_its_own_where_ours_does_not_suit_it(serve, verdict, started):
    in_draft = (("vllm/fused_moe/oracle.py", "vllm/v1/spec_decode/eagle.py"),)
    verdict("fails", {"speculative-config.moe-backend": "triton"}, failed_in=in_draft)
    assert serve(*DRAFT).status == 0
    assert json.loads(started[0].words[-1]) == json.loads(DRAFT[1]) | {"moe_backend": "triton"}


def test_too_few_mamba_blocks_limit_the_batch_and_not_the_context(serve, verdict, started):
    cases = verdict("does-not-fit", {"max-num-seqs": "40"}, most_sequences=40, longest_context=9000)
    assert (serve().status, len(cases)) == (0, 4)  # With and without our batch size.
    assert options_in(started[0].words)["max-model-len"] == "auto"


def test_a_model_that_is_too_large_needs_force(serve, verdict, started):
    cases = verdict("does-not-fit", {"tensor-parallel-size": "2"}, weights_gib=130)
    assert ("--nodes" in serve().stderr, started) == (True, [])
    assert "starting anyway: x does not fit" in serve("--force").stderr
    serve("--no-rehearsal")
    assert (len(cases), len(started)) == (3, 2)
    assert "--tensor-parallel-size" not in started[0].words


def test_a_rehearsal_that_cannot_tell_never_blocks(serve, verdict, started, monkeypatch):
    def broken(_):
        raise ArchwrightError("no compiler")

    verdict("unknown", {"moe-backend": "marlin"})
    assert "passes a rehearsal with --moe-backend marlin" in serve().stderr
    judge_with(monkeypatch, broken)
    assert "without a rehearsal: no compiler" in serve().stderr
    assert ["marlin" in each.words for each in started] == [False, False]


def test_arguments_that_vllm_refuses_stop_the_start(serve, started, monkeypatch):
    def refuse(_):
        raise RefusedArgumentsError("vLLM refuses these arguments")

    judge_with(monkeypatch, refuse)
    assert (serve("--sed", "1").status, started) == (2, [])


def test_a_kept_verdict_follows_all_that_could_change_it(
    serve, verdict, runtime, tmp_path, monkeypatch
):
    cases, template = verdict("runs"), tmp_path / "chat.jinja"
    (draft := tmp_path / "draft").mkdir()
    (draft / "config.json").write_text('{"num_hidden_layers": 2}')
    template.write_text("a")

    def rehearsed(*more):
        count = len(cases)
        assert serve("--spec-model", draft, "--chat-template", template, *more).status == 0
        return len(cases) > count

    assert [rehearsed(), rehearsed("--port", "1", "--api-key", "k")] == [True, False]
    monkeypatch.setenv("VLLM_API_KEY", "new")
    assert [rehearsed(), rehearsed("--fresh")] == [False, True]
    for file in (template, draft / "config.json", runtime.site / "torch/__init__.py"):
        file.write_text('{"num_hidden_layers": 400}')
        assert [rehearsed(), rehearsed()] == [True, False], file


def test_every_command_chooses_the_same_settings(
    archwright, serve, verdict, started, runtime, hub, monkeypatch
):
    nvfp4 = {"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8"}
    config = {"model_type": "qwen3_moe", "num_experts": 8, "quantization_config": nvfp4}
    hub.add("a/b", {"config.json": config, "chat_template.jinja": "<tool_call>\n{"})
    cases, here, own = verdict("runs"), ("--venv", runtime.folder), ("--seed", "1")

    def stop(tested, settings, real, only):
        started.append(real.arguments)
        raise ArchwrightError("far enough")

    def start(runtime, settings, *_):
        started.append(settings.arguments)
        raise ArchwrightError("far enough")

    monkeypatch.setattr("archwright.smoke.run.examine", lambda *_: None)
    monkeypatch.setattr("archwright.smoke.run.identify", lambda *_: (None, None))
    monkeypatch.setattr("archwright.smoke.run.Planner.checks", stop)
    monkeypatch.setattr("archwright.warm.warming.time_start", start)
    monkeypatch.setattr("archwright.warm.warming.compile_generated", lambda *_: [])
    archwright("serve", "a/b", *here, *own)
    archwright("smoke", "--python", runtime.folder, "--model", "a/b", "--", *own)
    archwright("warm", *here, "--serve", "a/b --seed 1")
    served, smoked, warmed = started[0].words[3:], *started[1:]
    assert served == smoked == warmed
    assert options_in(served)["max-num-batched-tokens"] == "8192"
    assert archwright("rehearse", "a/b", *here, "--json", "--", *own).json["cached"]
    archwright("warm", "a/b", *here, "--", *own)
    assert cases[1].compile_all
    assert cases[1].arguments == cases[0].arguments
