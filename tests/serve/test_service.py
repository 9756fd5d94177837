"""`serve --service`. systemd itself reads the units; a script takes the place of systemctl."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from archwright.serve.unit_file import make_unit, secrets_path, unit_name, unit_path
from support.gpus import set_memory
from support.servers import small_environment
from support.verdicts import judge_with, result

NAME = "archwright-m.service"
PROGRAM = """#!/bin/sh
echo "$*" >> {0}/calls
case "$*" in *ActiveState*) cat {0}/state;; *restart*|*enable-linger*) ! test -e {0}/fail;; esac
"""


@pytest.fixture
def serve(archwright, started, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    Path("bin").mkdir()
    Path("state").write_text("inactive")
    for name in ("systemctl", "loginctl"):
        Path("bin", name).write_text(PROGRAM.format(tmp_path))
        Path("bin", name).chmod(0o755)
    small_environment(tmp_path / "vllm-env")
    return lambda *words: archwright("serve", "./m", "--service", "--no-rehearsal", *words)


def test_it_installs_starts_and_keeps_secrets_apart(serve, started, tmp_path, monkeypatch):
    for name, value in {"HF_TOKEN": 's3cret"$', "HF_HOME": "hf", "GITHUB_TOKEN": "other"}.items():
        monkeypatch.setenv(name, value)
    dry = serve("--api-key", "s3cret1", "--dry-run")
    assert (Path("calls").exists(), Path("config").exists()) == (False, False)
    outcome = serve("--api-key", "s3cret1", "--yes")
    text, calls = unit_path(NAME).read_text(), Path("calls").read_text()
    assert (outcome.status, text, started) == (0, dry.stdout, [])
    assert f" serve --venv {tmp_path}/vllm-env --no-rehearsal -- ./m\n" in text
    assert f"WorkingDirectory=-{tmp_path}\n" in text
    assert "Environment=HF_HOME=hf\n" in text
    assert "s3cret" not in text + outcome.stdout + outcome.stderr
    secrets = secrets_path(NAME).read_text().splitlines()
    assert {'HF_TOKEN="s3cret\\"\\$"', 'VLLM_API_KEY="s3cret1"'} <= set(secrets)
    assert ("GITHUB" in f"{secrets}{text}", secrets_path(NAME).stat().st_mode & 0o77) == (False, 0)
    assert re.search(f"(?s)daemon-reload.*enable .*restart {NAME}.*enable-linger", calls)
    assert "systemctl --user stop archwright-m\n" in outcome.stdout


def test_the_environment_of_a_service_is_not_removed(serve, archwright):
    serve()
    assert f"{NAME} uses" in archwright("environments", "--remove", "vllm-env").stderr
    unit_path(NAME).unlink()
    assert archwright("environments", "--remove", "vllm-env").status == 0


def test_a_failed_start_is_undone(serve, monkeypatch):
    Path("fail").touch()
    assert (serve("--json").json["ok"], unit_path(NAME).exists()) == (False, False)
    Path("fail").unlink()
    serve("--api-key", "old")
    before = unit_path(NAME).read_text(), secrets_path(NAME).read_text()
    Path("fail").touch()
    Path("state").write_text("active")
    set_memory(monkeypatch, 121, used=110)  # The old server's.
    assert "the earlier one is back" in serve("--seed", "1").stderr
    assert (unit_path(NAME).read_text(), secrets_path(NAME).read_text()) == before
    assert Path("calls").read_text().endswith(f"start --no-block {NAME}\n")


def test_without_lingering_it_warns_and_without_systemd_it_stops(serve):
    Path("bin/loginctl").write_text("#!/bin/sh\nexit 1")
    outcome = serve("--json")
    assert outcome.json["service"]["at_boot"] is False
    assert "sudo loginctl enable-linger" in outcome.stderr
    Path("bin/systemctl").write_text("#!/bin/sh\necho Failed to connect to bus; exit 1")
    assert "Failed to connect to bus" in serve().stderr


def test_services_start_in_turn_and_share_no_port(serve, archwright):
    def after(port):
        return re.findall(
            r"(?m)^After=(.*)", serve("--port", port, "--json").json["service"]["unit"]
        )

    assert [after(8000), after(8001), after(8000)] == [[""], [NAME], [""]]
    unit_path(NAME).unlink()
    assert [after(8002), after(8000)] == [["archwright-m-8001.service"], [""]]
    Path("m").rename("n")
    assert (
        f"{NAME} already has port 8000"
        in archwright("serve", "./n", "--service", "--no-rehearsal").stderr
    )


def test_in_a_service_a_refusal_is_final_and_a_late_link_is_not(
    archwright, started, runtime, monkeypatch
):
    judge_with(monkeypatch, lambda _: result("does-not-fit"))
    calls = [("--venv", runtime.folder), ("--nodes", "192.0.2.200,192.0.2.201")]
    assert [archwright("serve", "./m", *words).status for words in calls] == [1, 2]
    monkeypatch.setenv("ARCHWRIGHT_SERVICE", "1")
    assert [archwright("serve", "./m", *words).status for words in calls] == [2, 1]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="this machine has no systemd")
def test_systemd_reads_the_users_text_as_text(tmp_path, monkeypatch):
    (folder := tmp_path / "100%h $HOME").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    hostile = "a\nExecStartPre=/bin/false\\"
    words = (f"./%n {hostile}", "--x", hostile, ";", "%h", "$HOME", "", "--api-key", "k1", "k2")
    unit = make_unit((), words, None, {"VLLM_X": f'%h "{hostile}'})
    assert re.fullmatch(r"[\w.-]+", unit_name(words))
    (path := tmp_path / unit.name).write_text(unit.text)
    verify, variables = ["systemd-analyze", "verify", path], {"SYSTEMD_LOG_LEVEL": "debug"}
    checked = subprocess.run(verify, capture_output=True, text=True)
    assert (checked.returncode, unit.name in checked.stderr) == (0, False)
    read = subprocess.run(verify, env=os.environ | variables, capture_output=True, text=True).stdout
    assert not re.search(r"(?m)^\s+-> ExecStartPre", read)
    assert f"WorkingDirectory: {folder}\n" in read
    assert f'Environment: VLLM_X=%h "{hostile}\n' in read
    assert r'--x "a\nExecStartPre=/bin/false\\" ";" %h "\$\$HOME"' in read
    assert re.findall(r'(\w+)="k\d"', unit.secrets) == re.findall(r"\$\{(\w+)\}", unit.text) != []
