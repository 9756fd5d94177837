"""What every command has in common: help, verbosity, completion, and how it ends."""

import errno
import os
import re
import subprocess
import sys
import threading

import click
import pytest

from archwright.cli import reporter
from archwright.cli.commands import recipes
from archwright.cli.group import SECTIONS, SUMMARIES
from archwright.cli.main import cli
from archwright.core import process, progress
from archwright.core.scheduler import Cost, Scheduler

NAMES = cli.list_commands(click.Context(cli))
PROGRAM = [sys.executable, "-m", "archwright"]


@pytest.fixture
def doing(monkeypatch):
    """Make `archwright recipes` do other work."""
    return lambda work: monkeypatch.setattr(recipes, "all_recipes", lambda: work() or [])


def test_help_shows_every_command_whole_in_its_group(archwright):
    shown = " ".join(archwright("--help").stdout.split())
    assert [name for name in NAMES if f"{name} {SUMMARIES[name]}" not in shown] == []
    assert [title for title in SECTIONS if f"{title}:" not in shown] == []


@pytest.mark.parametrize("name", NAMES)
def test_each_command_has_an_example_with_options_that_exist(archwright, name):
    examples = archwright(name, "--help").stdout.partition("Example")[2].partition("Options:")[0]
    ours = re.findall(rf"archwright {name}\b(.*?)(?: -- .*)?$", examples, re.MULTILINE)
    command = cli.get_command(click.Context(cli), name)
    known = {flag for option in command.params for flag in option.opts}
    assert ours
    if not command.context_settings.get("ignore_unknown_options"):
        assert set(re.findall(r" (--[a-z-]+)", " ".join(ours))) <= known


def test_help_is_also_a_command(archwright):
    assert archwright("help").stdout == archwright("--help").stdout
    assert archwright("help", "recipes").stdout == archwright("recipes", "--help").stdout


def test_a_mistyped_command_or_option_gets_a_suggestion(archwright):
    outcome = archwright("biuld", "--json")
    assert (outcome.status, "did you mean 'build'?" in outcome.json["error"]) == (2, True)
    assert "--schema" in archwright("recipes", "--shema").stderr


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ("recipes", "step warning"),
        ("-q recipes", "warning"),
        ("recipes --quiet", "warning"),
        ("-v recipes", "step warning true"),
        ("-q recipes -v", "step warning true"),
    ],
)
def test_quiet_and_verbose(archwright, doing, arguments, shown):
    def work():
        with progress.step("step"):
            progress.note("warning: careful")
            process.run(["true", "--token", "sesame"])

    doing(work)
    outcome = archwright(*arguments.split())
    words = ("step", "warning", "true", "sesame")
    assert [word for word in words if word in outcome.stderr] == shown.split()
    assert outcome.stdout.startswith("engine")


def test_serve_leaves_q_to_vllm():
    serve = cli.get_command(click.Context(cli), "serve")
    assert serve.make_context("serve", ["m", "-q", "fp8"]).params["words"] == ("m", "-q", "fp8")


def test_a_silent_job_is_named(archwright, doing, monkeypatch):
    monkeypatch.setattr(reporter, "LONGEST_SILENCE", 0.05)
    named = threading.Event()

    def listen(event):
        if event.text.endswith(": 0 of 1 done; big.cu"):
            named.set()

    def run_until_named(*_, **__):
        assert named.wait(60)
        return process.Completed(0, "", False, 1, 1, 1)

    def work():
        with progress.listening(listen), progress.step("Compiling"):
            Scheduler(1).run("big.cu", [], Cost(1, 1))

    monkeypatch.setattr(process, "run", run_until_named)
    doing(work)
    assert "still working after" in archwright("recipes").stderr
    assert progress.under_way() == []


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("bu", "build"), ("audit --gpu gb1", "gb10"), ("build --arch 12.1", "12.1a")],
)
def test_bash_completes(tmp_path, typed, offered):
    program = tmp_path / "archwright"
    program.write_text(f'#!/bin/sh\nexec {" ".join(PROGRAM)} "$@"\n')
    program.chmod(0o755)
    script = f"""eval "$(_ARCHWRIGHT_COMPLETE=bash_source archwright)"
        COMP_WORDS=(archwright {typed}) COMP_CWORD={len(typed.split())}
        _archwright_completion archwright; echo "${{COMPREPLY[@]}}" """
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert subprocess.check_output(["bash", "-c", script], env=env, text=True).split() == [offered]


def raising(error):
    def work():
        raise error

    return work


def test_an_interrupt_still_prints_json(archwright, doing):
    doing(raising(KeyboardInterrupt()))
    outcome = archwright("recipes", "--json")
    assert (outcome.status, outcome.json["ok"], outcome.json["error"]) == (
        130,
        False,
        "interrupted",
    )


def test_a_full_disk_names_a_path(archwright, doing, empty_cache):
    empty_cache.mkdir()
    doing(raising(OSError(errno.ENOSPC, "No space left on device", "/data/a.whl")))
    assert archwright("recipes", "--json").json["error"] == "/data/a.whl: No space left on device"
    doing(raising(OSError(errno.ENOSPC, "No space left on device")))
    assert f" in {empty_cache}" in archwright("recipes").stderr


def test_json_after_two_dashes_is_not_ours(archwright, tmp_path):
    outcome = archwright("serve", "--venv", tmp_path, "model", "--", "--json")
    assert (outcome.status, outcome.stdout) == (2, "")


def test_the_recipe_reference_as_json(archwright):
    assert "`revision`" in archwright("recipes", "--reference", "--json").json["reference"]


@pytest.mark.parametrize(
    ("line", "status", "said"),
    [
        ("recipes --json >/dev/full", 1, "error: cannot write to standard output"),
        ("--help >/dev/full", 1, "error: No space left"),
        ("biuld --json >/dev/full", 2, "error: there is no command"),
        ("biuld 2>/dev/full", 2, ""),
    ],
)
def test_output_that_cannot_be_written(line, status, said):
    done = subprocess.run(f"{' '.join(PROGRAM)} {line}", shell=True, capture_output=True, text=True)
    assert (done.returncode, done.stderr.startswith(said)) == (status, True), done.stderr
    assert "Traceback" not in done.stderr
    assert "Exception" not in done.stderr


def test_text_that_is_not_utf8_is_a_wrong_call(archwright, monkeypatch):
    monkeypatch.setattr("archwright.cli.main.cli.main", lambda words, *_, **__: words[0].encode())
    outcome = archwright("caf\udce9", "--json")
    assert (outcome.status, outcome.json["error"]) == (2, "'caf\\udce9' is not utf-8 text")
