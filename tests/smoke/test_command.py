import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from archwright.core.files import sha256_file
from archwright.store.evidence import proofs_of
from support.auditing import manifest

SPARK = "0, NVIDIA GB10, 12.1, 580.95.05, [N/A]"


def checks(outcome):
    return {check["name"]: check for check in outcome.json["checks"]}


@pytest.fixture
def smoke(archwright):
    def run(engine, *arguments):
        return archwright(
            "smoke", "--engine=0.35.0", "--python", engine.folder, "--json", *arguments
        )

    return run


@pytest.mark.parametrize("arguments", [[], ["--arch", "12.1a"], ["--python", sys.executable]])
def test_no_gpu_is_a_failure(archwright, gpus, arguments):
    gpus()
    outcome = archwright("smoke", *arguments, "--json")
    assert "--arch" not in outcome.stderr
    assert (outcome.status, outcome.json["ok"]) == (1, False)
    assert "no NVIDIA GPU" in outcome.json["error"]


def test_the_wrong_gpu_is_a_failure(archwright, gpus):
    outcome = archwright("smoke", "--arch", "gb10", "--json")
    assert (outcome.status, outcome.json["ok"]) == (1, False)
    assert "12.1a does not run on this machine's NVIDIA H100" in outcome.json["error"]


def test_a_hidden_gpu_is_not_used(archwright, gpus, monkeypatch):
    gpus(SPARK, "1, NVIDIA H100, 9.0, 580.95.05, 81559")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert "does not run on" in archwright("smoke", "--arch", "gb10").stderr
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "hides every GPU" in archwright("smoke", "--arch", "gb10").stderr


@pytest.mark.parametrize(
    ("made", "status"),
    [
        ({}, "unselected"),
        ({"models": ("gpt-oss",)}, "inapplicable"),
        ({"made_by": "retarget"}, "inapplicable"),
    ],
)
def test_patched_kernels_are_asked_only_of_a_whole_build(smoke, make_engine, made, status):
    outcome = smoke(make_engine(more=manifest(**made)), "--only", "load/extensions")
    assert checks(outcome)["kernels/int8-zero-points"]["status"] == status


def test_a_partial_pass_is_reported_as_one(smoke, make_engine, tmp_path):
    engine = make_engine()
    files = "--report", tmp_path / "r.json", "--junit", tmp_path / "r.xml"
    only = "--only", "load/extensions", "--only", " Kernels/Modules/ "
    outcome = smoke(engine, "--wheel", engine.wheel, *only, *files)
    report, found = outcome.json, checks(outcome)
    assert (outcome.status, report["ok"], report["complete"]) == (0, True, False)
    assert report == json.loads((tmp_path / "r.json").read_text())
    assert (report["driver"], report["versions"]["vllm"]) == ("580.95.05", "0.35.0")
    assert report["wheel_sha256"] == sha256_file(engine.wheel)
    assert found["kernels/modules"]["summary"].startswith("1 modules load")
    assert found["kernels/nvfp4"]["status"] == "inapplicable"
    assert found["models/gpt-oss/compiled"]["status"] == "unselected"
    assert proofs_of(report["wheel_sha256"]) == ()
    suite = ElementTree.parse(tmp_path / "r.xml").find("testsuite")
    assert int(suite.get("tests")) - int(suite.get("skipped")) == 2


@pytest.mark.parametrize(
    ("kernels", "words"),
    [
        ("ptx", "1 of kernels.abi3.so with PTX 9.0 for 8.0: PTX JIT compilation was disabled"),
        ("foreign", "none of the 1 modules has code for this GPU"),
    ],
)
def test_modules_must_be_machine_code(smoke, make_engine, kernels, words):
    engine = make_engine(kernels)
    outcome = smoke(engine, "--wheel", engine.wheel, "--only", "kernels/modules")
    assert outcome.status == 1
    assert words in checks(outcome)["kernels/modules"]["summary"]
    assert [(proof.stage, proof.ok) for proof in proofs_of(sha256_file(engine.wheel))] == [
        ("run", False)
    ]


def test_nothing_passes_after_a_failed_load(smoke, make_engine):
    outcome = smoke(make_engine(without="_C::rms_norm"))
    found = checks(outcome)
    assert outcome.status == 1
    assert "not registered: _C::rms_norm" in found.pop("load/extensions")["summary"]
    assert {check["status"] for check in found.values()} == {"skipped", "inapplicable"}


def test_a_model_that_compiles_for_long_runs_only_if_it_is_named(smoke, make_engine, gpus):
    gpus(SPARK)
    engine, name = make_engine(), "models/nvfp4-flashinfer/eager"
    assert name not in checks(smoke(engine, "--only", "load/extensions"))
    assert checks(smoke(engine, "--only", name))[name]["summary"] == "needs vLLM 0.36.0 or later"
    assert checks(smoke(engine, "--engine=0.36.0", "--only", name))[name]["status"] == "failed"


def test_running_nothing_is_not_a_pass(smoke, make_engine):
    assert smoke(make_engine(), "--only", "kernels/nvfp4").status == 1


def test_gb10_starts_the_blackwell_checks(smoke, make_engine, gpus):
    """The mock torch cannot compute, so the check fails in its own process."""
    gpus(SPARK)
    check = checks(smoke(make_engine(), "--only", "kernels/nvfp4"))["kernels/nvfp4"]
    request = json.loads(Path(check["log"]).with_name("request.json").read_text())
    assert (check["status"], "nvfp4" in request["arguments"]["case"]) == ("failed", True)
    assert "torch" in check["summary"]


def test_the_wheel_must_be_the_one_installed(smoke, make_engine):
    engine = make_engine()
    (engine.site / "vllm/__init__.py").write_text("patched = True\n")
    outcome = smoke(engine, "--wheel", engine.wheel)
    assert outcome.status == 2
    assert "vllm/__init__.py differs" in outcome.json["error"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--level", "5"], "unknown level '5'"),
        (["--only", "kernel"], "no check matches 'kernel'"),
        (["--model", "./nowhere"], "neither a folder nor"),
        (["--model", "s3://m", "--level", "load"], "is not selected"),
        (["--", "--enforce-eager"], "unexpected argument"),
        (["--python", "/nowhere/python"], "is not a Python"),
    ],
)
def test_wrong_calls(smoke, make_engine, arguments, words):
    outcome = smoke(make_engine(), *arguments)
    assert outcome.status == 2
    assert words in outcome.json["error"]


def test_an_environment_without_the_engine(smoke, make_engine):
    engine = make_engine()
    (engine.site / "vllm-0.35.0.dist-info").rename(engine.site / "gone")
    assert "vllm is not installed" in smoke(engine).json["error"]


def test_real_weights_start_from_the_recipes_settings(smoke, make_engine, empty_cache, hub):
    hub.add("Qwen/Qwen3-VL-8B", {"config.json": {"model_type": "qwen3_vl"}})
    outcome = smoke(
        make_engine(),
        "--model",
        "Qwen/Qwen3-VL-8B",
        "--only",
        "serve/real-weights",
        "--",
        "--max-model-len",
        "99",
        "-q",
    )
    assert outcome.status == 0
    summary = checks(outcome)["serve/real-weights"]["summary"]
    assert summary.startswith("right answers on text and images")
    assert "tokens/s" in summary
    log = next(empty_cache.glob("logs/*/serve/real-weights/log.txt")).read_text()
    assert "--tool-call-parser hermes --host 127.0.0.1 --max-model-len 99 -q" in log


def test_a_failure_comes_with_its_diagnosis(archwright, smoke, make_engine, hub):
    hub.add("gpt-oss-ptx", {"config.json": {"model_type": "gpt_oss"}})
    engine, only = make_engine(), ("--model", "gpt-oss-ptx", "--only", "serve/real-weights")
    check = checks(smoke(engine, *only))["serve/real-weights"]
    assert check["summary"] == "vllm serve ended with status 1"
    assert "PTX" in check["diagnosis"]["cause"]
    assert "unsupported toolchain" in Path(check["log"]).read_text()
    assert smoke(engine, "--wheel", engine.wheel, *only).status == 1
    assert proofs_of(sha256_file(engine.wheel)) == ()
    table = archwright("smoke", "--python", engine.python, *only).stdout
    assert check["diagnosis"]["cause"] in table
    assert "FAILED: 1 failed" in table
