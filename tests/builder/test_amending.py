import errno
import itertools
import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from archwright.builder.amending import amend_wheel
from archwright.builder.pipeline import build_wheel
from archwright.builder.request import request_for
from archwright.core.files import sha256_file
from archwright.core.scheduler import Scheduler
from archwright.environment.install import install
from archwright.recipe.catalog import CANARY, find_recipe
from archwright.recipe.manifest import require_manifest
from archwright.source.custom.changes import Changes

EDIT = (
    "--- a/vllm/__init__.py\n+++ b/vllm/__init__.py\n@@ -5 +5 @@\n"
    '-__version__ = "0.35.0"\n+__version__ = "patched"\n'
)


def new_file(name):
    return f"--- /dev/null\n+++ b/{name}\n@@ -0,0 +1 @@\n+NEW = 1\n"


@pytest.fixture
def patch(tmp_path):
    def write(text, name="mine.patch"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def python(runtime, *arguments):
    return subprocess.run([runtime.python, *arguments], capture_output=True, text=True, check=True)


def test_a_pull_request_is_added_to_an_environment_and_recorded(runtime, patch, archwright):
    before = runtime.record()
    # Its tests are passed over, since they are not installed.
    mine = patch(EDIT + new_file("vllm/new.py") + EDIT.replace("vllm/", "tests/"))
    outcome = archwright("install", "--venv", runtime.folder, "--patch", mine, "--json")
    assert (outcome.status, outcome.json["added"]) == (0, ["mine.patch"])
    code = "import vllm.new, importlib.metadata as m; print(vllm.__version__, m.version('vllm'))"
    assert python(runtime, "-c", code).stdout.split() == ["patched", outcome.json["version"]]
    assert ".custom.h" in outcome.json["version"]
    assert runtime.manifest().lock.custom.patches[0].text == mine.read_text()
    assert runtime.record().sha256 != before.sha256

    again = archwright("install", "--venv", runtime.folder, "--patch", mine, "--json")
    assert (again.json["added"], again.json["version"]) == ([], outcome.json["version"])
    python(runtime, "-m", "pip", "uninstall", "--yes", "vllm")
    assert not list(runtime.site.glob("vllm*"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (new_file("vllm/a.py") + new_file("csrc/a.cu"), "not only Python: it changes csrc/a.cu"),
        (new_file("requirements/common.txt"), "not only Python"),
        (new_file("docs/a.md"), "changes no file that is installed"),
        (EDIT.replace("0.35.0", "0.1"), "does not apply to vllm/__init__.py"),
    ],
)
def test_a_patch_that_cannot_be_added_changes_nothing(runtime, patch, archwright, text, cause):
    before = runtime.manifest()
    good, bad = patch(new_file("vllm/new.py")), patch(text, "bad.patch")
    outcome = archwright("install", "--venv", runtime.folder, "--patch", good, "--patch", bad)
    assert outcome.status != 0
    assert cause in outcome.stderr
    assert (runtime.manifest(), (runtime.site / "vllm/new.py").exists()) == (before, False)


def contents(runtime):
    paths = runtime.folder.rglob("*")
    return {path: path.is_file() and path.read_bytes() for path in paths if not path.is_symlink()}


def test_a_patch_is_added_once_until_it_is_undone(runtime, patch, archwright):
    def add(body):
        text = f"--- a/vllm/twice.py\n+++ b/vllm/twice.py\n@@ -1,2 +1,2 @@\n if a:\n{body}"
        outcome = archwright("install", "--venv", runtime.folder, "--patch", patch(text), "--json")
        return bool(outcome.json["added"]), file.read_text().split()[2::3]

    (file := runtime.site / "vllm/twice.py").write_text("if a:\n x\n" * 2)
    assert add("- x\n+ y\n") == (True, ["y", "x"])
    assert add("- x\n+ y\n") == (False, ["y", "x"])
    assert add("- y\n+ z\n") == (True, ["z", "x"])
    assert add("- x\n+ y\n") == (False, ["z", "x"])
    assert add("- z\n+ y\n") == (True, ["y", "x"])
    assert add("- y\n+ z\n") == (True, ["z", "x"])


@pytest.mark.parametrize("method", ["write_bytes", "rename"])
def test_a_disk_that_fills_at_any_moment_leaves_the_environment_as_it_was(
    runtime, patch, archwright, monkeypatch, method
):
    before, real = contents(runtime), getattr(Path, method)
    mine = patch(EDIT + new_file("vllm/deep/new.py"))

    def filling(path, argument):
        if path.is_relative_to(runtime.folder) and not next(room, False):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real(path, argument)

    monkeypatch.setattr(Path, method, filling)
    for writes in itertools.count():
        room = iter([True] * writes)
        outcome = archwright("install", "--venv", runtime.folder, "--patch", mine)
        if outcome.status == 0:
            break
        assert ("No space left" in outcome.stderr, contents(runtime) == before) == (True, True)
    assert writes > 5


@pytest.mark.parametrize("kind", ["wheel", "official_wheel"])
def test_install_repairs_a_patched_environment(request, kind, tmp_path, patch, archwright):
    wheel = request.getfixturevalue(kind)
    runtime = install(wheel, tmp_path / "env").runtime
    empty = "diff --git a/vllm/p/__init__.py b/vllm/p/__init__.py\nnew file mode 100644\n"
    for text in (EDIT, empty + new_file("vllm/p/new.py").replace("---", "diff x\n---")):
        assert archwright("install", "--venv", runtime.folder, "--patch", patch(text)).status == 0
    assert (runtime.site / "vllm/p/__init__.py").read_bytes() == b""
    assert install(wheel, runtime.folder).findings == ()
    before = contents(runtime)
    for folder in [*runtime.site.glob("vllm*"), *runtime.site.glob("torch*")]:
        shutil.rmtree(folder)
    assert [each.code for each in install(wheel, runtime.folder).findings] == ["restored-files"]
    changed = {path.name for path, _ in contents(runtime).items() ^ before.items()}
    assert changed <= {"archwright-files.json"}
    assert install(wheel, runtime.folder).findings == ()


def test_an_official_wheels_environment_records_the_patch(
    official_wheel, tmp_path, patch, archwright
):
    runtime = install(official_wheel, tmp_path / "env").runtime
    assert archwright("install", "--venv", runtime.folder, "--patch", patch(EDIT)).status == 0
    assert [each.name for each in runtime.manifest().lock.custom.patches] == ["mine.patch"]


def test_a_new_environment_is_made_from_the_patched_wheel(
    wheel, patch, archwright, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    outcome = archwright("install", "--wheel", wheel, "--patch", patch(EDIT), "--json")
    amended = tmp_path / "wheels" / outcome.json["wheel"]
    assert b'"patched"' in zipfile.ZipFile(amended).read("vllm/__init__.py")
    record = json.loads((tmp_path / "vllm-env/archwright-runtime.json").read_text())
    assert record["sha256"] == sha256_file(amended)
    twice = amend_wheel(amended, [str(patch(new_file("vllm/new.py")))])
    assert require_manifest(twice).version.count("custom") == 1


@pytest.mark.toolchain
def test_a_patched_wheel_is_the_one_that_a_build_would_make(canary_wheel, patch, tmp_path):
    places = [str(patch(new_file("archwright_canary/new.py")))]
    amended = amend_wheel(canary_wheel("12.1a"), places, tmp_path / "amended")
    request = request_for(find_recipe("12.1a", CANARY), changes=Changes(patches=places))
    assert sha256_file(amended) == build_wheel(request, tmp_path, Scheduler()).sha256
