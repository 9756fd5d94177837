"""The rebuild loop, on the canary with the real compilers. Only the engine itself is installed."""

import subprocess
import sys
import uuid

import pytest

from archwright.binary.record import read_record
from archwright.builder import editable
from archwright.environment.create import make_runtime
from archwright.environment.layout import Runtime
from support.sources import canary_fork, git

pytestmark = pytest.mark.toolchain
LIBRARY = "archwright_canary/_C.abi3.so"


def append(file, text):
    file.write_text(file.read_text() + text)


def test_edits_to_python_kernels_and_cmake_reach_the_environment(tmp_path, archwright, monkeypatch):
    monkeypatch.setattr(
        editable, "install", lambda wheel, folder: make_runtime(wheel, folder, stages=["engine"])
    )
    fork, runtime = canary_fork(tmp_path / "fork"), Runtime(tmp_path / "env")
    command = ["install", "--editable", fork, "--venv", runtime.folder, "--json"]
    first = archwright(*command, "--engine", "canary", "--arch", "12.1a", "--cpu", "aarch64")
    assert (first.status, first.json["new"], first.json["replaced"]) == (0, True, [])
    assert git(fork, "status", "--porcelain", "--ignored") == ""

    (fork / "archwright_canary/__init__.py").write_text("EDITED = 1\n")
    (fork / "archwright_canary/added.py").write_text("ADDED = 2\n")
    code = (
        f"import site; site.addsitedir({str(runtime.site)!r})\n"
        "import archwright_canary.added as a, archwright_canary as c; print(c.EDITED, a.ADDED)"
    )
    shown = subprocess.run([sys.executable, "-B", "-c", code], capture_output=True, text=True)
    assert shown.stdout == "1 2\n", shown.stderr

    kernel = f"added_{uuid.uuid4().hex}"
    append(fork / "csrc/scale.cu", f"__global__ void {kernel}(float* x) {{ *x = 1; }}\n")
    outcome = archwright(*command)
    assert (outcome.json["compiled"], outcome.json["replaced"]) == (["csrc/scale.cu"], [LIBRARY])
    assert "Configuring" not in outcome.stderr
    assert kernel.encode() in (runtime.site / LIBRARY).read_bytes()

    append(fork / "csrc/kernels.h", 'static_assert(false, "edited");\n')
    outcome = archwright(*command)
    assert (outcome.status, "edited" in outcome.json["error"]) == (1, True)
    assert kernel.encode() in (runtime.site / LIBRARY).read_bytes()

    git(fork, "checkout", "csrc")
    outcome = archwright(*command)
    assert (outcome.json["compiled"], outcome.json["replaced"]) == ([], [LIBRARY])
    assert kernel.encode() not in (runtime.site / LIBRARY).read_bytes()

    append(fork / "CMakeLists.txt", "# edited\n")
    assert archwright(*command).json["new"]
    (dist_info,) = runtime.site.glob("*.dist-info")
    linked = {name for name in read_record(dist_info) if (runtime.site / name).is_symlink()}
    assert linked == {"archwright_canary/__init__.py", "archwright_canary/added.py"}

    other = archwright("install", "--editable", tmp_path, "--venv", runtime.folder)
    assert f"belongs to the checkout {fork}" in other.stderr


def test_a_folder_that_is_not_an_editable_environment_is_left_alone(tmp_path, archwright):
    (tmp_path / "env").mkdir()
    (tmp_path / "env/mine").touch()
    outcome = archwright("install", "--editable", tmp_path, "--venv", tmp_path / "env")
    assert (outcome.status, "was left alone" in outcome.stderr) == (2, True)
