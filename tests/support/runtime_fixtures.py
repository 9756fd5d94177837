import shutil
from types import SimpleNamespace

import pytest

from archwright.environment.install import install
from archwright.serve.endpoint import Endpoint
from archwright.serve.supervisor import Exit
from archwright.store import cache
from support.gpus import SPARK, plug_in
from support.runtimes import make_locked_set


@pytest.fixture(scope="session")
def _locked_set(tmp_path_factory):
    return make_locked_set(tmp_path_factory.mktemp("downloads"))


@pytest.fixture
def locked_set(_locked_set, monkeypatch):
    """Every locked file is at hand, in a cache of these tests' own; the machine has no GPU."""
    monkeypatch.setenv("ARCHWRIGHT_CACHE", str(_locked_set.downloads / "cache"))
    monkeypatch.setenv("ARCHWRIGHT_DOWNLOADS", str(_locked_set.downloads))
    plug_in(monkeypatch)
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
    """A folder on a Spark, with the model ./m. The list gets each server that would start."""
    commands = []
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m").mkdir()
    (tmp_path / "m/config.json").write_text('{"model_type": "mixtral", "num_local_experts": 8}')
    shutil.rmtree(cache.area("rehearsals"))
    plug_in(monkeypatch, SPARK)

    def supervise(words, variables, *_):
        commands.append(SimpleNamespace(words=tuple(words), variables=variables))
        return Exit(0, was_asked=True, was_ready=True)

    monkeypatch.setattr("archwright.serve.running.supervise", supervise)
    monkeypatch.setattr(Endpoint, "require_free", lambda _: None)
    return commands


@pytest.fixture
def runtime(wheel, tmp_path):
    return install(wheel, tmp_path / "env").runtime
