"""`diagnose --rehearse` repeats a logged run, and reports the first change that passes."""

import json
from pathlib import Path

import pytest

from archwright.core.errors import InputError
from archwright.engine.arguments import options_in
from archwright.rehearse import Engine
from support.logs import PART_SAMPLES, SAMPLES, START, run
from support.verdicts import IN_EXPERTS, judge_with, result

ERROR = PART_SAMPLES["experts"][1]


@pytest.fixture
def cure(archwright, tmp_path, monkeypatch, empty_cache):
    """Diagnoses a log of `given`, where a rehearsal runs if `passes(release, options)`."""
    (model := tmp_path / "model").mkdir()
    (model / "config.json").write_text(json.dumps({"architectures": ["LlamaForCausalLM"]}))

    def find_engine(target, query, venv=None):
        version = query.wheel.partition("==")[2] or "0.40.0"
        if version == "0.9.0":
            raise InputError("it is built for CUDA 12")
        return Engine(Path(version), version, "x86_64", version)

    def diagnose(given, passes, *options, release="0.28.0", error=ERROR):
        def judge(case):
            ok = passes(case.engine.version, options_in(case.arguments))
            verdict = "runs" if ok else "fails"
            return result(verdict, engine=case.engine.version, failed_in=IN_EXPERTS)

        monkeypatch.setattr("archwright.serve.curing.find_engine", find_engine)
        cases = judge_with(monkeypatch, judge)
        (tmp_path / "a.log").write_text(run({"model": str(model), **given}, release) + error)
        words = ["diagnose", tmp_path / "a.log", "--rehearse", "--gpu", "gb10", *options]
        return archwright(*words), cases

    return diagnose


def test_the_users_own_backend_is_undone_first(cure):
    outcome, cases = cure({"moe_backend": "b12x"}, lambda _, given: given["moe-backend"] != "b12x")
    assert "passes: `vLLM 0.28.0 with --moe-backend auto`" in outcome.stdout
    assert (outcome.status, len(cases), cases[0].hardware.gpu.id) == (1, 2, "gb10")


def test_a_suspect_is_left_out_where_no_backend_helps(cure):
    given = {"enable_lora": True, "seed": 3}
    outcome, cases = cure(given, lambda _, given: "enable-lora" not in given, "--json")
    assert outcome.json["rehearsal"]["cure"]["change"] == "without --enable-lora"
    assert cases[-1].arguments == ("--seed", "3")


@pytest.mark.parametrize("release", ["0.28.0", "0.9.0", "0.28.1rc1.dev3+g12"])
def test_the_newest_release_is_tried_last_or_in_place_of_one_that_cannot_be_had(cure, release):
    outcome, _ = cure({}, lambda version, _: version == "0.40.0", "--json", release=release)
    search = outcome.json["rehearsal"]
    assert (search["cure"]["release"], search["cure"]["change"]) == ("0.40.0", None)
    assert bool(search["logged"]) == (release == "0.28.0") == (not search["notes"])


@pytest.mark.parametrize(("passes", "said"), [(True, "passes as it was"), (False, "No change")])
def test_no_cure_is_claimed_unless_a_change_made_the_difference(cure, passes, said):
    outcome, cases = cure({}, lambda *_: passes, release="0.40.0")
    assert said in outcome.stdout
    assert {case.engine.version for case in cases} == {"0.40.0"}


@pytest.mark.parametrize(
    "given",
    [
        {"trust_remote_code": True},
        {"worker_c": "a.B"},
        {"seed": [1, "--worker-cls", "a.B"]},
        {"compilation_config": {"debug_dump_path": "dumps"}},
    ],
)
def test_a_log_runs_no_code_unless_the_user_trusts_it(cure, given):
    outcome, cases = cure(given, lambda *_: True)
    assert (outcome.status, cases) == (2, [])
    assert "add --trust-remote-code" in outcome.stderr
    assert len(cure(given, lambda *_: True, "--trust-remote-code")[1]) == 1


@pytest.mark.parametrize("error", [START, SAMPLES["runtime"]["port-in-use"]])
def test_nothing_is_rehearsed_where_a_rehearsal_would_not_meet_the_fault(cure, error):
    outcome, cases = cure({}, lambda *_: True, error=error)
    assert "none was made" in outcome.stdout
    assert not cases


def test_a_rehearsals_options_are_refused_without_one(archwright):
    assert "Add --rehearse" in archwright("diagnose", "a.log", "--gpu", "gb10").stderr
