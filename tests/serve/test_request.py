"""What `serve` does with each verdict. The rehearsal itself has tests of its own."""

import json
from types import SimpleNamespace

import pytest

from archwright.core.errors import ArchwrightError
from archwright.engine.arguments import options_in
from archwright.engine.hub import fetch_weights
from archwright.rehearse import Rehearsal, find_model
from archwright.rehearse.report import Compile
from archwright.serve import request
from support.runtimes import SPARK

MARLIN = ("--moe-backend", "marlin")


@pytest.fixture
def verdict(started, tmp_path, monkeypatch):
    """Sets how rehearsals of the model `./moe` end, and returns the list of their cases."""
    (tmp_path / "moe").mkdir()
    (tmp_path / "moe/config.json").write_text('{"model_type": "mixtral", "num_local_experts": 8}')
    for name in ("engine_in", "engine_from_wheel"):
        monkeypatch.setattr(request, name, lambda place: place)

    def set_to(verdict, **rest):
        cases = []
        known = dict.fromkeys(["model", "gpu", "gpu_name", "engine", "on", "log"], "x")
        counts = dict.fromkeys(["driver", "cpu_seconds", "peak_bytes"], 0)
        result = Rehearsal(verdict=verdict, error="the cause", **known, **counts, **rest)
        cured = result.model_copy(update={"verdict": "runs", "works_with": None})

        def rehearse(case, **_):
            cases.append(case)
            return cured if case.arguments[-2:] == result.works_with else result

        monkeypatch.setattr(request, "rehearse", rehearse)
        return cases

    return set_to


@pytest.fixture
def serve(archwright, runtime):
    return lambda *words: archwright("serve", "./moe", "--venv", runtime.folder, *words)


def test_a_model_that_runs(serve, verdict, started):
    sampler = Compile(compiler="FlashInfer", name="sampling", files=3, cpu_seconds=240)
    cases = verdict("runs", compiles=[sampler])
    outcome = serve("--port", "8001", "--api-key=s3cret", "-tp", "1")
    assert options_in(cases[0].arguments) == {
        "gpu-memory-utilization": "0.7",
        "max-model-len": "auto",
        "moe-backend": "triton",
        "tensor-parallel-size": "1",
    }
    assert options_in(started[0])["port"] == "8001"
    assert "FlashInfer's sampling, an estimated 4 min" in outcome.stderr


@pytest.mark.parametrize(
    ("first", "cure", "outcome"),
    [("runs", None, "runs"), ("fails", None, "fails"), ("fails", MARLIN, "runs")],
)
def test_the_verdict_and_the_compiled_modules_are_those_of_the_settings_that_are_served(
    serve, verdict, runtime, tmp_path, first, cure, outcome
):
    (library := tmp_path / "sampling.so").write_bytes(b"machine code")
    compiles = [
        Compile(compiler="FlashInfer", name=file.stem, files=3, cpu_seconds=240, library=str(file))
        for file in (library, tmp_path / "pruned.so")
    ]
    verdict(first, compiles=compiles, works_with=cure)
    served = serve("--force", "--json")
    assert json.loads(served.stdout)["rehearsal"] == outcome
    kept = {name: file.read_bytes() for name, file in runtime.warmed.items()}
    assert kept == ({"sampling": b"machine code"} if outcome == "runs" else {})
    assert ("compiles FlashInfer's pruned, an" in served.stderr) == (outcome == "runs")


def test_a_setting_that_cures_a_fault_replaces_ours_but_not_the_users(serve, verdict, started):
    verdict("fails", works_with=MARLIN)
    assert "a rehearsal fails: the cause" in serve().stderr
    assert ("marlin" in started[0], "triton" in started.pop()) == (True, False)

    refused = serve("--moe_backend=triton")
    assert (refused.status, started) == (1, [])
    assert "passes a rehearsal with --moe-backend marlin" in refused.stderr


def test_a_model_that_is_too_large_needs_force(serve, verdict, started):
    cases = verdict("does-not-fit", works_with=("--tensor-parallel-size", "2"))
    assert ("--nodes" in serve().stderr, started) == (True, [])
    assert "warning: x does not fit" in serve("--force").stderr
    serve("--no-rehearsal")
    assert (len(cases), len(started)) == (2, 2)
    assert "--tensor-parallel-size" not in started[0]


def test_a_rehearsal_that_cannot_tell_never_blocks(serve, verdict, started, monkeypatch):
    def broken(_):
        raise ArchwrightError("no compiler")

    verdict("unknown")
    assert "could not tell" in serve().stderr
    monkeypatch.setattr(request, "engine_in", broken)
    assert "without a rehearsal: no compiler" in serve().stderr
    assert len(started) == 2


def test_a_way_round_a_failed_download_is_named_and_not_taken(serve, verdict, started):
    verdict("unknown", works_with=MARLIN)
    assert "passes a rehearsal with --moe-backend marlin" in serve().stderr
    assert "marlin" not in started[0]


def test_when_the_official_wheel_is_taken(verdict, wheel, monkeypatch):
    def accepted(*arguments, force=False, **rest):
        verdict(*arguments, **rest)
        return request.Request("./moe").accepts_wheel(wheel, SPARK, force=force)

    assert accepted("runs")
    assert not accepted("fails", works_with=MARLIN)
    assert accepted("does-not-fit", works_with=("--max-num-seqs", "16"))
    assert accepted("does-not-fit", force=True)
    with pytest.raises(ArchwrightError, match="does not fit"):
        accepted("does-not-fit")
    for passes in (True, False):
        monkeypatch.setattr(request, "audit", lambda *_, ok=passes, **__: SimpleNamespace(ok=ok))
        assert accepted("unknown") == passes


def test_only_the_shards_in_the_index_are_fetched(verdict, tmp_path, monkeypatch):
    index, fetched = tmp_path / "index.json", []
    index.write_text(json.dumps({"weight_map": {"a": "1.safetensors", "b": "1.safetensors"}}))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: index)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda _, **how: fetched.append(how))
    local = find_model("./moe")
    fetch_weights(local, {})
    fetch_weights(type(local)("owner/moe", local.folder, local.files), {"revision": "v1"})
    assert fetched == [{"allow_patterns": ["1.safetensors"], "revision": "v1", "cache_dir": None}]
