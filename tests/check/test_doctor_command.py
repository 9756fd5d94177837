import json
import os
import shutil

import pytest

from archwright.check.doctor import examination, find_python, machine
from archwright.check.doctor.subject import OutOfTimeError
from support.auditing import engine_wheel
from support.gpus import plug_in
from support.installations import Environment, clear_shell

SLOW = ("--timeout", 600)


@pytest.fixture
def env(tmp_path, monkeypatch):
    """On a machine whose nvidia-smi finds no GPU."""
    clear_shell(monkeypatch)
    plug_in(monkeypatch)
    made = Environment(tmp_path / "env")
    made.write(tmp_path / "tools/nvidia-smi", "#!/bin/sh\necho 'No devices were found'; exit 6\n")
    monkeypatch.setenv("PATH", f"{tmp_path / 'tools'}:{os.environ['PATH']}")
    monkeypatch.setattr(machine, "MIN_SHARED_BYTES", 0)
    return made


@pytest.fixture
def quick(monkeypatch):
    """Only the checks that compile nothing."""
    names = ("GPU and driver", "requirements", "variables", "imports")
    monkeypatch.setattr(examination, "CHECKS", {name: examination.CHECKS[name] for name in names})


def codes(outcome, *severities):
    return [each["code"] for each in outcome.json["findings"] if each["severity"] in severities]


def snapshot(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}


def test_a_sound_environment_passes_unchanged_and_fails_for_another_gpu(
    archwright, env, tmp_path, monkeypatch
):
    env.add_torch(codes="sm_120")
    env.add_triton(ptxas="old", ptxas_blackwell="real")
    shutil.unpack_archive(engine_wheel(tmp_path), env.site, "zip")
    env.install("vllm==0.35.0", "torch==2.14.0")
    env.write("vllm/__init__.py")
    monkeypatch.setenv("CUDA_HOME", str(env.add_toolkit()))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    before = snapshot(tmp_path)
    options = ("doctor", "--python", env.folder, "--driver", 580, "--json", *SLOW)
    outcome = archwright(*options, "--gpu", "Spark")
    assert (outcome.status, codes(outcome, "error", "warning")) == (0, [])
    assert outcome.json["checked"] == list(examination.CHECKS)
    assert outcome.json["facts"]["cuda"]["torch's architectures"] == "12.0"
    assert snapshot(tmp_path) == before

    outcome = archwright(*options, "--gpu", "10.0")
    assert (outcome.status, codes(outcome, "error")) == (1, ["torch-lacks-gpu", "kernel-absent"])
    assert all(each["fix"] for each in outcome.json["findings"])


def test_without_a_gpu_the_words_of_nvidia_smi_are_passed_on(archwright, env, quick):
    outcome = archwright("doctor", "--python", env.python, *SLOW)
    assert outcome.status == 1
    assert "[no-gpu]" in outcome.stdout
    assert "No devices were found" in outcome.stdout


def test_the_machines_own_gpu_and_driver_are_judged(archwright, env, quick, monkeypatch):
    plug_in(monkeypatch, "0, NVIDIA GB10, 12.1, 570.86, [N/A]")
    outcome = archwright("doctor", "--python", env.python, "--json", *SLOW)
    assert codes(outcome, "error") == ["driver-too-old"]
    assert outcome.json["facts"]["gpu"]["driver"] == "570.86"


def test_an_import_that_hangs_is_left_unchecked(archwright, env, quick):
    env.install("vllm==0.35.0")
    env.write("vllm/__init__.py", "import time; time.sleep(3600)")
    outcome = archwright(
        "doctor", "--python", env.python, "--gpu", "gb10", "--json", "--timeout", 4
    )
    assert "out-of-time" in codes(outcome, "unchecked")
    assert "imports" not in outcome.json["checked"]
    assert (outcome.status, outcome.json["ok"]) == (1, False)


@pytest.mark.parametrize("error", [OutOfTimeError(), PermissionError(13, "Permission denied")])
@pytest.mark.parametrize("form", [(), ("--markdown",)])
def test_a_check_that_did_not_run_is_no_pass(archwright, env, monkeypatch, error, form):
    def check(subject):
        raise error

    monkeypatch.setattr(examination, "CHECKS", {"engine audit": check})
    outcome = archwright("doctor", "--python", env.python, "--gpu", "gb10", *form)
    assert (outcome.status, "Incomplete" in outcome.stdout) == (1, True)
    assert "No fault" not in outcome.stdout


def test_markdown_masks_secrets_and_keeps_text_as_text(archwright, env, quick, monkeypatch):
    monkeypatch.setenv("HOME", str(env.folder.parent))
    monkeypatch.setenv("VLLM_API_KEY", "open sesame")
    monkeypatch.setenv("HF_ENDPOINT", "https://me:sesame@mirror.example")
    monkeypatch.setenv("NCCL_DEBUG", "\n```\n<b>")
    printed = archwright("doctor", "--python", env.python, "--markdown", *SLOW).stdout
    assert "sesame" not in printed
    assert "https://***@mirror.example" in printed
    assert "~/env/bin/python" in printed
    assert "````text" in printed


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_compare_names_every_difference(archwright, env, quick, tmp_path, monkeypatch, encoding):
    def doctor(*more):
        return archwright("doctor", "--python", env.python, "--gpu", "gb10", "--json", *SLOW, *more)

    def differences():
        found = doctor("--compare", report).json["findings"]
        return {e["message"]: e["severity"] for e in found if e["code"].startswith("differs-")}

    record = env.install("triton==3.8.0") / "RECORD"
    env.write(record, "triton/a.py,sha256=one,1\n../../../bin/proton,sha256=here,1\n")
    monkeypatch.setenv("VLLM_HOST_IP", "10.0.0.1")
    report = tmp_path / "other.json"
    report.write_text(json.dumps({**doctor().json, "host": "spark-2"}), encoding=encoding)
    env.write(record, "triton/a.py,sha256=one,1\n../../../bin/proton,sha256=there,1\n")
    assert differences() == {}

    env.write(record, "triton/a.py,sha256=two,1\n")
    env.install("ray==2.50.0")
    monkeypatch.setenv("VLLM_HOST_IP", "10.0.0.2")
    monkeypatch.setenv("NCCL_IB_DISABLE", "1")
    found = differences()
    assert found.pop("ray: 2.50.0 here, absent on spark-2.") == "error"
    assert found.pop("NCCL_IB_DISABLE: 1 here, absent on spark-2.") == "warning"
    assert found.pop("VLLM_HOST_IP: 10.0.0.2 here, 10.0.0.1 on spark-2.") == "info"
    assert [message[:20] for message in found] == ["The build of triton:"]


@pytest.mark.parametrize(
    ("report", "complaint"),
    [
        ("### archwright doctor", "is not a report of doctor"),
        ('{"ok": false, "error": "x"}', "is not a report of doctor"),
        ('{"format": 2}', "Upgrade archwright"),
        ('{"facts": ', "not valid JSON"),
    ],
)
def test_an_unusable_report_is_named(archwright, env, tmp_path, report, complaint):
    (tmp_path / "other.json").write_text(report)
    outcome = archwright("doctor", "--python", env.python, "--compare", tmp_path / "other.json")
    assert outcome.status == 2
    assert complaint in outcome.stderr


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--python", "/no/such/python"], "is not a Python"),
        (["--python", "false"], "does not run as a Python"),
        (["--gpu", "abacus"], "unknown architecture or GPU"),
        (["--markdown", "--json"], "Give just one"),
    ],
)
def test_a_wrong_call_is_named(archwright, options, complaint):
    outcome = archwright("doctor", *options)
    assert outcome.status == 2
    assert complaint in outcome.stderr


def test_the_default_python_is_the_one_that_has_vllm(env, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VIRTUAL_ENV", str(env.folder))
    assert find_python(None) == env.python
    installed = Environment(tmp_path / "vllm-env")
    installed.write(installed.folder / "bin/vllm", f"#!{installed.python}\n")
    assert find_python(None) == installed.python
