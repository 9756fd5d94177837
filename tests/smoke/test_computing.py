"""`smoke --as`, with a mock of the checks in place of the GPU."""

import json
import sys

import pytest

from archwright.core.files import tree_digest
from archwright.core.machine import host_cpu
from archwright.lowering.bundle import FILE_NAME, PACKAGES, Bundle
from archwright.smoke import run
from archwright.smoke.launcher import Launcher
from archwright.smoke.report import Outcome
from archwright.smoke.subject import Subject
from archwright.store.evidence import proofs_of
from support.locked import locked_environment

WHEEL = "ab" * 32
PROBE = """
import json, os, pathlib, sys
from .verdict import require
def check(case=None, **others):
    import vllm
    require("shown_gpu.so" in open("/proc/self/maps").read(), "the GPU is not shown as another")
    require("smoke-" in vllm.__file__, "another engine was imported")
    for name in ("HOME", "TRITON_CACHE_DIR", "FLASHINFER_WORKSPACE_BASE"):
        require("smoke-" in os.environ[name], f"lowered code would reach the user's {name}")
    require(case != os.environ.get("VLLM_WRONG", ""), "relative error 0.5")
    if case == "matmul:nvfp4":
        pathlib.Path(sys.argv[1]).with_name("hopper.json").write_text('["cublas_gemm"]')
    return "right"
compare = rehearse = load_all = expect_mismatch = small_model = check
"""


@pytest.fixture
def prepared(tmp_path):
    packages = tmp_path / "prepared" / PACKAGES
    for name, text in {"vllm/__init__.py": "", "vllm-1.dist-info/METADATA": "Version: 1"}.items():
        (packages / name).parent.mkdir(parents=True)
        (packages / name).write_text(text)
    bundle = Bundle(
        recipe="vllm-0.36.0-sm121a-aarch64",
        engine="0.36.0",
        arch="12.1a",
        wheel="ours.whl",
        wheel_sha256=WHEEL,
        cpu=host_cpu(),
        host_code="official.whl",
        files=tree_digest(packages),
        modules=(),
        kernels=(),
    )
    (packages.parent / FILE_NAME).write_text(bundle.model_dump_json())
    return packages.parent


@pytest.fixture
def compute(archwright, gpus, prepared, tmp_path, monkeypatch):
    def prepare(launcher, real=Launcher.prepare):
        real(launcher)
        for name in ("operators", "modules", "models", "serving"):
            next(launcher.code.rglob(f"smoke/probes/{name}.py")).write_text(PROBE)

    monkeypatch.setattr(Launcher, "prepare", prepare)
    monkeypatch.setattr(Subject, "is_whole_build", True)
    monkeypatch.setattr(run, "_load", lambda *_: Outcome(name=run.EXTENSIONS, status="passed"))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "the user's"))
    options = ["--prepared", prepared, "--python", locked_environment(tmp_path / "env").folder]
    return lambda *more, gpu="gb10": archwright("smoke", "--as", gpu, *options, *more)


def test_a_pass_is_computed_and_never_run_or_complete(compute, archwright, tmp_path):
    outcome = compute("--report", tmp_path / "r.json", "--junit", tmp_path / "r.xml")
    report = json.loads((tmp_path / "r.json").read_text())
    checks = {check["name"]: check for check in report["checks"]}
    assert (outcome.status, report["ok"], report["complete"]) == (0, True, False)
    assert {check["status"] for check in checks.values()} == {"passed"}
    assert {"kernels/nvfp4", "models/hybrid/compiled", "serve/gpt-oss-alone"} <= checks.keys()
    assert ("computed, not run" in outcome.stdout, report["capability"]) == (True, "9.0")
    assert "Ran as Hopper's own code: cublas_gemm\n" in outcome.stdout
    assert checks["kernels/nvfp4"]["hopper_kernels"] == ["cublas_gemm"]
    assert 'name="computed_as"' in (tmp_path / "r.xml").read_text()
    assert archwright("smoke", "--import", tmp_path / "r.json").status == 0
    assert [(proof.stage, proof.ok) for proof in proofs_of(WHEEL)] == [("computed", True)]
    del report["computed"]
    (tmp_path / "plain.json").write_text(json.dumps(report))
    assert "does not run on" in archwright("smoke", "--import", tmp_path / "plain.json").stderr


def test_reports_add_up_only_to_every_check(compute, archwright, tmp_path):
    parts = {"kernels": "load,kernels", "models": "models,serve"}
    for name, levels in parts.items():
        assert compute("--level", levels, "--report", tmp_path / name).status == 0
    assert (archwright("smoke", "--import", tmp_path / "kernels").status, proofs_of(WHEEL)) == (
        0,
        (),
    )
    archwright("smoke", *(f"--import={tmp_path / name}" for name in parts))
    assert [proof.on for proof in proofs_of(WHEEL)] == ["NVIDIA H100 80GB HBM3 as NVIDIA GB10"]


def test_a_part_proves_nothing_and_a_failure_counts(compute, monkeypatch):
    assert (compute("--only", "kernels/nvfp4").status, proofs_of(WHEEL)) == (0, ())
    monkeypatch.setenv("VLLM_WRONG", "matmul:nvfp4")
    outcome = compute("--only", "kernels/nvfp4")
    assert (outcome.status, "kernels/nvfp4 failed" in outcome.stdout) == (1, True)
    assert [(proof.stage, proof.ok) for proof in proofs_of(WHEEL)] == [("computed", False)]


@pytest.mark.parametrize(
    ("arguments", "gpu", "message"),
    [
        (["--python", sys.executable], "gb10", "not an environment of vLLM 0.36.0"),
        (["--caches", "kept"], "gb10", "--caches cannot go with --as"),
        (["--wheel", "a.whl"], "gb10", "--wheel cannot go with --prepared"),
        ([], "b200", "only a GPU of capability 12.x"),
        ([], "rtx5090", "is for 12.1a, which does not run on"),
    ],
)
def test_what_cannot_be_computed_is_refused(compute, arguments, gpu, message):
    outcome = compute(*arguments, "--json", gpu=gpu)
    assert (outcome.status, message in outcome.json["error"]) == (2, True)


def test_only_hopper_computes(compute, gpus):
    gpus("0, NVIDIA GB10, 12.1, 580.95.05, [N/A]")
    outcome = compute()
    assert (outcome.status, "needs an H100 or H200" in outcome.stderr) == (1, True)


def test_preparing_leaves_a_folder_of_other_files_alone(archwright, tmp_path):
    (tmp_path / "mine").touch()
    assert "--prepare needs --as" in archwright("smoke", "--prepare", tmp_path).stderr
    assert "holds other files" in archwright("smoke", "--as=gb10", "--prepare", tmp_path).stderr
