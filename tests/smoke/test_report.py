import functools
import itertools
import json
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from archwright.recipe.catalog import find_recipe
from archwright.smoke.importing import import_reports
from archwright.smoke.report import Outcome, SmokeReport
from archwright.store.evidence import proofs_of

HASH = "ab" * 32


RECIPE = "vllm-0.35.0-sm121a-aarch64"


@functools.cache
def names():
    """Of every check that GB10 needs."""
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(report().model_dump_json())
        file.flush()
        return [check.name for check in import_reports([Path(file.name)]).checks]


def report(*statuses, summary="", rest=None, **changes):
    """The first checks have these statuses; the others have the status `rest`, or are cut out."""
    pairs = itertools.zip_longest(names() if statuses else [], statuses, fillvalue=rest)
    checks = [
        Outcome(name=name, status=status, summary=summary)
        for name, status in pairs
        if status and name
    ]
    facts = {"recipe": RECIPE, "gpu": "GB10", "capability": "12.1", "driver": "580", "seconds": 10}
    facts |= {"wheel_sha256": HASH, "versions": {"torch": "2.14.0"}}
    return SmokeReport(checks=checks, **{**facts, **changes})


@pytest.fixture
def imported(archwright, tmp_path, empty_cache):
    def run(*reports, options=()):
        arguments = list(options)
        for place, each in enumerate(reports):
            path = tmp_path / f"{place}.json"
            data = each if isinstance(each, dict) else each.to_json()
            path.write_text(json.dumps(data, indent=1), encoding="utf-8-sig", newline="\r\n")
            arguments += ["--import", path]
        return archwright("smoke", "--json", *arguments)

    return run


def test_runs_of_one_wheel_add_up(imported):
    first = report("passed", "failed", "unselected", rest="unselected")
    outcome = imported(first, report("unselected", rest="passed"))
    assert (outcome.status, outcome.json["complete"], outcome.json["runs"]) == (0, True, 2)
    (proof,) = proofs_of(HASH)
    assert (proof.stage, proof.ok, proof.on) == ("run", True, "GB10, driver 580")
    assert proof.detail == f"smoke: {len(names())} passed"


@pytest.mark.parametrize(
    "changes", [{}, {"rest": "inapplicable"}, {"rest": "passed", "recipe": "unknown"}]
)
def test_a_cut_down_report_is_no_complete_pass(imported, changes):
    assert {"load/extensions", "kernels/nvfp4", "models/gpt-oss/eager"} < set(names())
    outcome = imported(report("passed", **changes))
    assert (outcome.status, outcome.json["complete"]) == (0, False)
    assert proofs_of(HASH) == ()


def test_a_report_must_fit_its_recipe(imported):
    whole, own = report("passed", rest="passed"), find_recipe("12.1a", "0.35.0").path
    assert imported(whole, options=["--recipe", own]).json["complete"]
    assert (
        "reports are for"
        in imported(whole, options=["--recipe", own.with_name("9.0a.toml")]).stderr
    )
    assert "does not run on" in imported(report("passed", capability="9.0")).stderr


@pytest.mark.parametrize("option", ["--report", "--junit"])
def test_only_an_earlier_report_is_written_over(imported, tmp_path, option):
    out = tmp_path / "out"
    for _ in range(2):
        assert imported(report("passed"), options=[option, out]).status == 0
    out.write_text('{"ok": true, "notes": "mine"}')
    assert "was left alone" in imported(report("passed"), options=[option, out]).stderr
    assert "mine" in out.read_text()


def test_a_later_failure_stands(imported):
    assert imported(report("passed"), report("failed"), report("unselected")).status == 1
    assert not proofs_of(HASH)[0].ok


def test_the_verdict_comes_from_the_checks(imported):
    outcome = imported({**report("passed", "skipped").to_json(), "ok": True, "complete": True})
    assert (outcome.status, outcome.json["ok"]) == (1, False)
    assert proofs_of(HASH) == ()


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (report("passed", wheel_sha256="cd" * 32), "differ in wheel_sha256"),
        (report("passed", gpu="H100"), "differ in gpu"),
        (report("passed", versions={}), "differ in versions"),
        (report("passed", wheel_sha256=None), "which wheel"),
        ({"format": 2}, "has format 2"),
        ({"ok": False, "error": "no GPU"}, "is not valid"),
    ],
)
def test_reports_that_do_not_add_up(imported, other, words):
    outcome = imported(report("passed"), other)
    assert outcome.status == 2
    assert words in outcome.json["error"]
    assert proofs_of(HASH) == ()


@given(
    st.text(),
    st.lists(st.sampled_from(["passed", "failed", "skipped", "inapplicable"]), max_size=20),
)
def test_junit_is_well_formed_and_counts_only_passes(summary, statuses):
    suite = ElementTree.fromstring(report(*statuses, summary=summary).to_junit())[0]
    cases = suite.findall("testcase")
    clean = [
        case for case in cases if case.find("failure") is None and case.find("skipped") is None
    ]
    assert (len(cases), len(clean)) == (len(statuses), statuses.count("passed"))
    assert int(suite.get("failures")) == statuses.count("failed")
