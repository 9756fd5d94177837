import ast
import json
import sys
from pathlib import Path

import pytest

from archwright.core.process import listed_environment
from archwright.core.scheduler import Cost
from archwright.recipe.catalog import find_recipe
from archwright.smoke import probes
from archwright.smoke.launcher import Check, Launcher
from archwright.smoke.settings import read_settings

TRIALS = """
import json, os, pathlib, time

def crash(): os.abort()
def hang(): time.sleep(600)
def vanish(): os._exit(0)
def error(): raise ValueError("first line\\nsecond line")

def alone(mark):
    mark = pathlib.Path(mark)
    mark.touch(exist_ok=False)
    time.sleep(0.1)
    mark.unlink()
    return "alone"

def meet(mine, other):
    pathlib.Path(mine).touch()
    while not pathlib.Path(other).exists():
        time.sleep(0.01)
    return "met"
"""


@pytest.fixture
def launcher(tmp_path):
    made = Launcher(Path(sys.executable), tmp_path, listed_environment())
    made.prepare()
    (made.code / "_archwright_probe/smoke/probes/trials.py").write_text(TRIALS)
    return made


def trial(function, name="one", limit=60, **arguments):
    return Check(f"kernels/{name}", f"trials:{function}", arguments, Cost(1, 6), limit)


@pytest.mark.parametrize(
    ("check", "summary"),
    [
        (trial("crash"), "crashed: Aborted"),
        (trial("hang", limit=0.5), "still running at its time limit of 0.5 s"),
        (trial("vanish"), "ended with status 0 and no result"),
        (trial("error"), "ValueError: first line"),
    ],
)
def test_a_crash_or_hang_is_a_named_failure(launcher, check, summary):
    outcome = launcher.run(check)
    assert (outcome.name, outcome.status, outcome.summary) == ("kernels/one", "failed", summary)
    request = json.loads(Path(outcome.log).with_name("request.json").read_text())
    assert request["probe"].endswith(check.probe)


def test_checks_run_side_by_side_and_outlive_a_crash(launcher, tmp_path):
    a, b = str(tmp_path / "a"), str(tmp_path / "b")
    checks = [
        trial("crash"),
        trial("meet", "a", mine=a, other=b),
        trial("meet", "b", mine=b, other=a),
    ]
    outcomes = launcher.run_all(checks, jobs=2, memory=12)
    assert [outcomes[check.name].status for check in checks] == ["failed", "passed", "passed"]


def test_checks_take_turns_when_memory_is_short(launcher, tmp_path):
    checks = [trial("alone", name, mark=str(tmp_path / "mark")) for name in "abc"]
    outcomes = launcher.run_all(checks, jobs=3, memory=11)
    assert [outcome.summary for outcome in outcomes.values()] == ["alone"] * 3


def test_the_settings_name_probes_that_exist():
    def functions(module):
        tree = ast.parse(Path(probes.__file__).with_name(f"{module}.py").read_text())
        return {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}

    settings = read_settings(find_recipe("12.1a", "0.35.0"))
    named = [kernel.case.split(":") for kernel in settings.kernels.values()]
    named += [["architectures", model.architecture] for model in settings.models.values()]
    assert [pair for pair in named if pair[1] not in functions(pair[0])] == []
