"""Environments are found from any folder; an upgrade and a rollback are one command each."""

import subprocess
from pathlib import Path

import pytest

from archwright.environment.find import find_python, find_runtime
from archwright.environment.registry import registry_path
from support.runtimes import NEWEST


@pytest.fixture
def two(archwright, started, wheel, locked_set, tmp_path):
    """The folders that two installs without --venv have made, the older first."""
    newer = locked_set.wheel(tmp_path / "newer", revision=9)
    return [Path(archwright("install", each, "--json").json["venv"]) for each in (wheel, newer)]


def listed(archwright, *words):
    found = archwright("environments", "--json", *words).json["environments"]
    return {Path(each["folder"]): each["default"] for each in found}


def test_a_second_install_goes_beside_the_first_and_becomes_the_default(
    archwright, two, tmp_path, monkeypatch
):
    assert two == [tmp_path / "vllm-env", tmp_path / f"vllm-env-{NEWEST}+cu130.sm121a.9"]
    for folder in (tmp_path, "/"):
        monkeypatch.chdir(folder)
        assert listed(archwright, "--use", f"{NEWEST}+cu130.sm121a.9") == {
            two[0]: False,
            two[1]: True,
        }
        assert find_python(None) == two[1] / "bin/python"
        assert listed(archwright, "--use", two[0]) == {two[0]: True, two[1]: False}
        assert find_runtime().folder == two[0]
    assert "fits several" in archwright("environments", "--use", NEWEST).stderr
    assert archwright("environments", "--use", "").status == 2


def test_each_folder_keeps_its_own_environment(archwright, started, wheel, tmp_path, monkeypatch):
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        assert archwright("install", wheel).status == 0
    monkeypatch.chdir(tmp_path / "a")
    assert find_runtime().folder == tmp_path / "a/vllm-env"
    monkeypatch.chdir(tmp_path)
    assert find_runtime().folder == tmp_path / "b/vllm-env"


def test_removing_keeps_the_users_files_and_a_running_server(archwright, two, tmp_path):
    (two[1] / "notes.txt").write_text("mine")
    with subprocess.Popen(
        [two[1] / "bin/python", "-c", "input()"], stdin=subprocess.PIPE
    ) as server:
        assert "is in use" in archwright("environments", "--remove", two[1]).stderr
        server.communicate(b"\n")
    assert listed(archwright, "--remove", two[1]) == {two[0]: True}
    assert list(two[1].iterdir()) == [two[1] / "notes.txt"]
    assert archwright("environments", "--remove", two[1]).status == 2
    assert (listed(archwright, "--remove", "vllm-env"), two[0].exists()) == ({}, False)


def test_removing_takes_the_folders_that_packages_brought(archwright, locked_set, tmp_path):
    version = locked_set.wheel(tmp_path / "plain").name.split("-")[1]
    wheel = locked_set.wheel(tmp_path, {f"vllm-{version}.data/data/external/readme.txt": "theirs"})
    assert archwright("install", wheel, "--venv", tmp_path / "env").status == 0
    assert (tmp_path / "env/external").is_dir()
    assert archwright("environments", "--remove", tmp_path / "env").status == 0
    assert not (tmp_path / "env").exists()


def test_a_folder_that_is_gone_is_passed_over_and_can_be_forgotten(archwright, two, tmp_path):
    two[1].rename(tmp_path / "moved")
    assert (find_runtime().folder, "gone" in archwright("environments").stdout) == (two[0], True)
    assert listed(archwright, "--remove", two[1]) == {two[0]: True}


def test_a_damaged_list_is_named_and_not_written_over(archwright, two, wheel):
    registry_path().write_text("{")
    assert "Delete that file" in archwright("environments").stderr
    assert archwright("install", wheel, "--venv", two[0]).status == 0
    assert registry_path().read_text() == "{"
