import json
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from archwright.smoke.report import Outcome, Report
from archwright.store.evidence import proofs_of

HASH = "ab" * 32


def report(*statuses, summary="", **changes):
    checks = [
        Outcome(name=f"kernels/{place}", status=status, summary=summary)
        for place, status in enumerate(statuses)
    ]
    facts = {"recipe": "r", "gpu": "H100", "capability": "9.0", "driver": "580", "seconds": 10}
    facts |= {"wheel_sha256": HASH, "versions": {"torch": "2.14.0"}}
    return Report(checks=checks, **{**facts, **changes})


@pytest.fixture
def imported(archwright, tmp_path, empty_cache):
    def run(*reports):
        arguments = []
        for place, each in enumerate(reports):
            path = tmp_path / f"{place}.json"
            data = each if isinstance(each, dict) else each.to_json()
            path.write_text(json.dumps(data, indent=1), encoding="utf-8-sig", newline="\r\n")
            arguments += ["--import", path]
        return archwright("smoke", "--json", *arguments)

    return run


def test_runs_of_one_wheel_add_up(imported):
    first = report("passed", "failed", "unselected", "inapplicable")
    outcome = imported(first, report("unselected", "passed", "passed", "inapplicable"))
    assert (outcome.status, outcome.json["complete"], outcome.json["runs"]) == (0, True, 2)
    (proof,) = proofs_of(HASH)
    assert (proof.stage, proof.ok, proof.on) == ("run", True, "H100, driver 580")
    assert proof.detail == "smoke: 3 passed, 1 inapplicable"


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
        (report("passed", gpu="GB10"), "differ in gpu"),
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


@given(st.text(), st.lists(st.sampled_from(["passed", "failed", "skipped", "inapplicable"])))
def test_junit_is_well_formed_and_counts_only_passes(summary, statuses):
    suite = ElementTree.fromstring(report(*statuses, summary=summary).to_junit())[0]
    cases = suite.findall("testcase")
    clean = [
        case for case in cases if case.find("failure") is None and case.find("skipped") is None
    ]
    assert (len(cases), len(clean)) == (len(statuses), statuses.count("passed"))
    assert int(suite.get("failures")) == statuses.count("failed")
