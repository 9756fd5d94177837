import hashlib
import json
from dataclasses import dataclass

import pytest
from hypothesis import settings

from archwright.builder.pipeline import build_wheel
from archwright.builder.request import request_for
from archwright.cli.main import invoke
from archwright.core.scheduler import Scheduler
from archwright.recipe.catalog import CANARY, find_recipe
from support.hub import local_hub

pytest_plugins = ["support.runtime_fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


@pytest.fixture
def archwright(capsys):
    """Run a command line in this process."""

    def call(*arguments):
        capsys.readouterr()
        status = invoke([str(argument) for argument in arguments])
        return Outcome(status, *capsys.readouterr())

    return call


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    folder = tmp_path / "cache"
    monkeypatch.setenv("ARCHWRIGHT_CACHE", str(folder))
    return folder


@pytest.fixture(autouse=True)
def _no_user_recipes(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("ARCHWRIGHT_RECIPES", str(tmp_path_factory.getbasetemp() / "no-recipes"))


@pytest.fixture(autouse=True)
def _no_remembered_environments(tmp_path_factory, monkeypatch, request):
    name = hashlib.sha256(request.node.nodeid.encode()).hexdigest()[:16]
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path_factory.getbasetemp() / "data" / name))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with local_hub(monkeypatch, tmp_path / "huggingface") as server:
        yield server


@pytest.fixture(autouse=True)
def _no_upstream(tmp_path_factory, monkeypatch):
    """A mistyped --engine counts as a branch, which no test may look for on the network."""
    monkeypatch.setenv("ARCHWRIGHT_REPOSITORY", f"file://{tmp_path_factory.getbasetemp()}/none")
    monkeypatch.setenv("ARCHWRIGHT_COMMIT_WHEELS", "off")
    monkeypatch.setenv("ARCHWRIGHT_MODEL_RECIPES", "off")


@pytest.fixture(scope="session")
def canary_wheel(tmp_path_factory):
    """Build the canary with the locked toolchain, which is kept in the usual cache."""
    folder = tmp_path_factory.mktemp("canary")

    def build(arch="12.1a", cpu=None):
        request = request_for(find_recipe(arch, CANARY, cpu))
        return build_wheel(request, folder, Scheduler()).wheel

    return build
