"""The one way to run a probe, and the one import hook."""

import ast
import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import archwright
from archwright.environment.hook import imports
from archwright.environment.probes.channel import Raised, Returned, StepBegun
from archwright.environment.probing import Probe, copy_probes, run_probe

SOURCE = Path(archwright.__file__).parent
STEPS = "check.doctor.probes.imports:take_steps"


def test_a_probes_events_and_its_error_come_back_typed():
    probe = Probe(STEPS, {"steps": ["json", "no_such_module", "os"]})
    ended, events = run_probe([sys.executable, "-I"], probe, env={})
    assert [step.name for step in events.of(StepBegun)] == ["json", "no_such_module"]
    assert (ended.returncode, events.first(Raised).type) == (1, "ModuleNotFoundError")
    assert not events.first(Returned)


def test_a_probe_can_be_run_by_hand(tmp_path):
    probe = Probe(STEPS, {"steps": ["json"]})
    copy_probes(tmp_path, probe.folder)
    probe.command([], tmp_path, tmp_path / "request.json")
    output = subprocess.check_output([sys.executable, "-m", "probes", "request.json"], cwd=tmp_path)
    assert json.loads(output.splitlines()[-1]) == ["Returned", {"value": None}]


def test_probes_import_only_what_is_copied_with_them():
    for path in SOURCE.glob("**/probes/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level > 1:
                assert node.module.startswith(("environment.probes", "environment.hook")), path
            elif isinstance(node, ast.Import | ast.ImportFrom):
                assert "archwright" not in ast.unparse(node), path


def test_two_copies_of_the_import_hook_each_act_once(tmp_path, monkeypatch):
    (tmp_path / "changed_twice.py").write_text("marks = []")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    for name in ("hook", "probe"):
        spec = importlib.util.spec_from_file_location(name, imports.__file__)
        spec.loader.exec_module(copy := importlib.util.module_from_spec(spec))
        copy.after_import("changed_twice", lambda module, name=name: module.marks.append(name))
    assert importlib.import_module("changed_twice").marks == ["hook", "probe"]
