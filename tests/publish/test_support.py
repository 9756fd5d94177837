import json

import pytest

from archwright.core.files import sha256_file
from archwright.recipe.catalog import find_recipe
from archwright.recipe.manifest import Manifest
from archwright.recipe.patch import patches_digest
from archwright.store import cache, evidence
from support.wheels import make_wheel

pytestmark = pytest.mark.usefixtures("empty_cache")

SPARK = find_recipe("12.1a", "0.35.0")
PLAN = {
    "ok": True,
    "engine": "0.35.0",
    "arch": "12.1a",
    "cpu": "aarch64",
    "patches": SPARK.recipe.patches,
    "patches_digest": patches_digest(SPARK.patches()),
    "lock_digest": SPARK.lock().digest,
}


@pytest.fixture
def row(archwright, tmp_path):
    def after(*proofs):
        rows = archwright("support", *proofs, "--record", tmp_path / "r.json", "--json").json
        return next(r for r in rows["recipes"] if (r["vLLM"], r["arch"]) == ("0.35.0", "12.1a"))

    return after


def plan(folder, **changes):
    (folder / "plan.json").write_text(json.dumps(PLAN | changes))
    return folder / "plan.json"


def wheel(folder, version, *proofs, **changes):
    fields = {"recipe": SPARK.recipe, "lock": SPARK.lock(), "patches": SPARK.patches()} | changes
    manifest = Manifest(
        made_by="build",
        package="vllm",
        version=version,
        arch="12.1a",
        cpu="aarch64",
        host="x86_64",
        binaries={},
        **fields,
    )
    members = {f"vllm-{version}.dist-info/archwright.json": manifest.to_bytes()}
    made = make_wheel(folder, members, version=version)
    for proof in proofs:
        evidence.record(sha256_file(made), evidence.Proof(**{"ok": True, "on": "GB10"} | proof))
    return made


@pytest.mark.parametrize("change", [{"ok": False}, {"patches": []}, {"custom": True}])
def test_only_a_clean_plan_of_the_recipe_is_recorded(archwright, row, tmp_path, change):
    refused = archwright("support", plan(tmp_path, **change), "--record", tmp_path / "r.json")
    assert refused.status == 2
    assert row()["planned"] == "no"


def test_a_plan_for_some_models_is_not_a_whole_one(row, tmp_path):
    assert row(plan(tmp_path, models=["gpt-oss"]))["planned"] == "yes (`--models`)"
    assert row(plan(tmp_path))["planned"] == "yes"


@pytest.mark.parametrize("key", ["lock_digest", "patches_digest"])
def test_an_outdated_plan_is_lapsed_and_does_not_replace_a_current_one(row, tmp_path, key):
    outdated = {key: "0" * 64}
    assert row(plan(tmp_path, **outdated))["planned"] == "lapsed"
    assert row(plan(tmp_path))["planned"] == "yes"
    assert "0" * 64 not in (tmp_path / "r.json").read_text()
    assert row(plan(tmp_path, **outdated))["planned"] == "yes"


def test_a_wheel_claims_only_what_passed_and_a_new_one_replaces_it(row, tmp_path):
    proofs = [{"stage": "run"}, {"stage": "emulated", "ok": False}]
    cells = row(wheel(tmp_path, "1", *proofs, models=("gpt-oss",)))
    assert (cells["run"], cells["emulated"]) == ("GB10 (`--models`)", "no")
    assert row(wheel(tmp_path, "2", {"stage": "built"}, models=("gpt-oss",)))["run"] == "no"


def test_what_other_machines_proved_of_a_wheel_stays_until_that_check_fails(row, tmp_path):
    llama, qwen = ({"stage": "rehearsed", "model": name} for name in ("llama", "qwen"))
    row(wheel(tmp_path, "1", {"stage": "built"}, {"stage": "run"}, llama))
    with cache.emptied("evidence"):
        cells = row(wheel(tmp_path, "1", {"stage": "built"}, qwen))
    assert (cells["run"], cells["rehearsed"]) == ("GB10", "llama, qwen on GB10")
    with cache.emptied("evidence"):
        row(wheel(tmp_path, "2", {"stage": "run", "ok": False}))
        cells = row(wheel(tmp_path, "1", llama | {"ok": False}))
    assert (cells["run"], cells["rehearsed"]) == ("GB10", "qwen on GB10")


def test_a_proof_with_older_patches_stays_as_lapsed(row, tmp_path):
    row(wheel(tmp_path, "1", {"stage": "built"}, {"stage": "run"}, patches=SPARK.patches()[:-1]))
    cells = row(wheel(tmp_path, "2", {"stage": "built"}))
    assert (cells["built"], cells["run"]) == ("yes", "lapsed: GB10")


def test_a_rehearsal_names_the_models_that_passed_and_is_not_a_run(row, tmp_path):
    passed = {"gpt-oss": True, "llama": False, "qwen": True}
    proofs = [{"stage": "rehearsed", "model": name, "ok": ok} for name, ok in passed.items()]
    cells = row(wheel(tmp_path, "1", *proofs))
    assert list(cells)[-4:] == ["emulated", "rehearsed", "computed", "run"]
    assert (cells["rehearsed"], cells["run"]) == ("gpt-oss, qwen on GB10", "no")


def test_a_computed_result_is_not_a_run(row, tmp_path):
    cells = row(wheel(tmp_path, "1", {"stage": "computed"}))
    assert (cells["computed"], cells["run"]) == ("GB10", "no")


def test_a_rehearsal_that_needed_other_settings_names_them(row, tmp_path):
    proof = {"stage": "rehearsed", "model": "gpt-oss", "arguments": "--moe-backend triton"}
    cell = row(wheel(tmp_path, "1", proof))["rehearsed"]
    assert cell == "gpt-oss (with `--moe-backend triton`) on GB10"


def test_a_format_1_record_opens_and_loses_nothing(row, tmp_path):
    old = {"engine": "0.35.0", "arch": "12.1a", "cpu": "aarch64", "stage": "run", "on": "GB10"}
    old["wheel"] = "a" * 64
    (tmp_path / "r.json").write_text(json.dumps({"format": 1, "results": [old]}))
    assert row(plan(tmp_path))["run"] == "lapsed: GB10"
    assert old in json.loads((tmp_path / "r.json").read_text())["results"]
