"""`smoke --as`, with a mock of torch in place of the GPU."""

import hashlib
import json
import venv

import pytest

from archwright.core.machine import host_cpu
from archwright.lowering.bundle import FILE_NAME, Bundle
from archwright.smoke.launcher import Launcher
from archwright.store.evidence import proofs_of

WHEEL, LIBRARY = "ab" * 32, "vllm/_C_stable_libtorch.abi3.so"
PROBE = """
import json, os
from .verdict import require
def compare(case, extensions, capability, ptxas, bundle, output):
    import vllm
    require("shown_gpu.so" in open("/proc/self/maps").read(), "the GPU is not shown as another")
    require("smoke-" in vllm.__file__, "another engine was imported")
    require(case != os.environ.get("VLLM_WRONG"), "relative error 0.5")
    json.dump(["cublas_gemm"] if "nvfp4" in case else [], open(output, "w"))
    return str(capability)
"""


@pytest.fixture
def prepared(tmp_path):
    folder = tmp_path / "prepared"
    (folder / "vllm").mkdir(parents=True)
    (folder / LIBRARY).write_bytes(b"library")
    bundle = Bundle(
        recipe="vllm-0.35.0-sm121a-aarch64",
        engine="0.35.0",
        arch="12.1a",
        wheel="ours.whl",
        wheel_sha256=WHEEL,
        cpu=host_cpu(),
        host_code="official.whl",
        libraries={LIBRARY: hashlib.sha256(b"library").hexdigest()},
        modules=(),
        kernels=(),
    )
    (folder / FILE_NAME).write_text(bundle.model_dump_json())
    return folder


@pytest.fixture
def compute(archwright, gpus, prepared, tmp_path, monkeypatch):
    venv.create(tmp_path / "env", symlinks=True)
    site = next(tmp_path.glob("env/lib/python*/site-packages"))
    for name, text in {"torch-1.dist-info/METADATA": "Version: 1", "vllm/__init__.py": ""}.items():
        (site / name).parent.mkdir()
        (site / name).write_text(text)

    def prepare(launcher, real=Launcher.prepare):
        real(launcher)
        next(launcher.code.rglob("lowered.py")).write_text(PROBE)

    monkeypatch.setattr(Launcher, "prepare", prepare)
    options = ["--prepared", prepared, "--python", tmp_path / "env"]
    return lambda *more, gpu="gb10": archwright("smoke", "--as", gpu, *options, *more)


def test_a_pass_is_computed_and_never_run_or_complete(compute, archwright, tmp_path):
    outcome = compute("--report", tmp_path / "r.json", "--junit", tmp_path / "r.xml")
    report = json.loads((tmp_path / "r.json").read_text())
    checks = {check["name"]: check for check in report["checks"]}
    assert (outcome.status, report["ok"], report["complete"]) == (0, True, False)
    assert {n for n in checks if checks[n]["status"] == "passed"} == {*report["computed"]["checks"]}
    assert (checks["kernels/norm"]["summary"], report["capability"]) == ("[12, 1]", "9.0")
    for name in ("load/extensions", "kernels/marlin", "models/gpt-oss/eager", "serve/gpt-oss"):
        assert checks[name]["summary"] == "cannot be computed on Hopper yet"
        assert name in outcome.stdout
    assert "Ran as Hopper's own code: cublas_gemm\n" in outcome.stdout
    assert checks["kernels/nvfp4"]["hopper_kernels"] == ["cublas_gemm"]
    assert 'name="computed_as"' in (tmp_path / "r.xml").read_text()
    assert archwright("smoke", "--import", tmp_path / "r.json").status == 0
    assert [(proof.stage, proof.ok) for proof in proofs_of(WHEEL)] == [("computed", True)]
    del report["computed"]
    (tmp_path / "plain.json").write_text(json.dumps(report))
    assert "does not run on" in archwright("smoke", "--import", tmp_path / "plain.json").stderr


def test_a_part_proves_nothing_and_a_failure_counts(compute, monkeypatch):
    assert (compute("--only", "kernels/nvfp4").status, proofs_of(WHEEL)) == (0, ())
    monkeypatch.setenv("VLLM_WRONG", "matmul:nvfp4")
    outcome = compute("--only", "kernels/nvfp4")
    assert (outcome.status, "kernels/nvfp4 failed" in outcome.stdout) == (1, True)
    assert [(proof.stage, proof.ok) for proof in proofs_of(WHEEL)] == [("computed", False)]


@pytest.mark.parametrize(
    ("arguments", "gpu", "message"),
    [
        (["--only", "kernels/norm", "--only", "kernels/marlin"], "gb10", "kernels/marlin cannot"),
        (["--level", "kernels,serve"], "gb10", "serve/gpt-oss"),
        (["--model", "a/b"], "gb10", "--model cannot go with --as"),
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
