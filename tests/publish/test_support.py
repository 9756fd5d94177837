import json

import pytest

from archwright.core.files import sha256_file
from archwright.recipe.catalog import find_recipe
from archwright.recipe.manifest import Manifest
from archwright.store import evidence
from support.wheels import make_wheel

PLAN = {"ok": True, "engine": "0.35.0", "arch": "12.1a", "cpu": "aarch64", "patches": ["a"]}


def spark_row(archwright, folder, *proofs):
    return archwright("support", *proofs, "--record", folder / "r.json", "--json").json["recipes"][
        0
    ]


def test_only_a_clean_plan_is_recorded(archwright, tmp_path):
    (plan := tmp_path / "plan.json").write_text(json.dumps(PLAN | {"ok": False}))
    assert archwright("support", plan, "--record", tmp_path / "r.json").status == 2
    assert spark_row(archwright, tmp_path)["planned"] == "no"
    plan.write_text(json.dumps(PLAN))
    assert spark_row(archwright, tmp_path, plan)["planned"] == "yes"


@pytest.mark.usefixtures("empty_cache")
def test_a_wheel_claims_only_what_passed_and_a_new_one_replaces_it(archwright, tmp_path):
    def wheel(version, *proofs):
        manifest = Manifest(
            made_by="build",
            package="vllm",
            version=version,
            arch="12.1a",
            cpu="aarch64",
            host="x86_64",
            recipe=find_recipe("12.1a").recipe,
            binaries={},
            models=("gpt-oss",),
        )
        members = {f"vllm-{version}.dist-info/archwright.json": manifest.to_bytes()}
        made = make_wheel(tmp_path, members, version=version)
        for stage, ok in proofs:
            evidence.record(sha256_file(made), evidence.Proof(stage=stage, ok=ok, on="GB10"))
        return made

    row = spark_row(archwright, tmp_path, wheel("1", ("run", True), ("emulated", False)))
    assert (row["run"], row["emulated"]) == ("GB10 (`--models`)", "no")
    assert spark_row(archwright, tmp_path, wheel("2", ("built", True)))["run"] == "no"
