import json
import subprocess
import zipfile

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
