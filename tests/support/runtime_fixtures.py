import os

import pytest

from archwright.environment.install import install
from support.runtimes import SPARK, make_locked_set


@pytest.fixture(scope="session")
def _locked_set(tmp_path_factory):
    return make_locked_set(tmp_path_factory.mktemp("downloads"))


@pytest.fixture
def locked_set(_locked_set, monkeypatch):
    """Every locked file is at hand, in a cache of these tests' own; the machine has no GPU."""
    monkeypatch.setenv("ARCHWRIGHT_CACHE", str(_locked_set.downloads / "cache"))
    monkeypatch.setenv("ARCHWRIGHT_DOWNLOADS", str(_locked_set.downloads))
    for command in ("install", "serve", "warm"):
        monkeypatch.setattr(f"archwright.cli.commands.{command}.detect_gpus", list)
    return _locked_set


@pytest.fixture
def wheel(locked_set, tmp_path):
    return locked_set.wheel(tmp_path / "wheels")


@pytest.fixture
def official_wheel(locked_set, tmp_path, monkeypatch):
    """A wheel without a manifest, which the lock of the user's own release 0.99.0 pins."""
    monkeypatch.setenv("ARCHWRIGHT_RECIPES", str(tmp_path / "recipes"))
    return locked_set.official_wheel(tmp_path / "recipes/0.99.0")


@pytest.fixture
def started(locked_set, tmp_path, monkeypatch):
    """An empty folder on a Spark. The list gets each vLLM command that would have started."""
    commands = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("archwright.cli.commands.serve.detect_gpus", lambda: [SPARK])
    monkeypatch.setattr(os, "execve", lambda _, words, __: commands.append(words))
    return commands


@pytest.fixture
def runtime(wheel, tmp_path):
    return install(wheel, tmp_path / "env").runtime
