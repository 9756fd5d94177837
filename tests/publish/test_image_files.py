"""The files in docker/ agree with each other and with the project."""

import re
from pathlib import Path

import pytest

from archwright.core.machine import CPUS
from archwright.core.models import read_toml
from archwright.publish.image.settings import RUNTIME, settings
from archwright.publish.image.tools import read_tools_lock, unmet
from archwright.recipe.catalog import find_recipe
from support.publishing import released_wheel

TOP = Path(__file__).parents[2]


def test_the_dockerfile_starts_as_the_image_does():
    text = (TOP / "docker/Dockerfile").read_text().replace("\\\n", " ")
    last = dict(re.findall(r"^([A-Z]+) (.*)$", text, re.MULTILINE))
    container = settings().container
    assert dict(word.split("=", 1) for word in last["ENV"].split()) == {
        **container.environment,
        "NVIDIA_REQUIRE_CUDA": "cuda>=${CUDA}",
        "PATH": f"{RUNTIME}/bin:${{PATH}}",
    }
    assert last["ARG"] == f"CUDA={find_recipe('12.1a').recipe.cuda_release}"
    assert last["RUN"].partition("-m 1777")[2].split() == list(container.writable)
    assert (last["WORKDIR"], last["EXPOSE"]) == (container.workdir, str(container.port))


@pytest.mark.parametrize("cpu", CPUS)
def test_the_tools_lock_meets_the_projects_dependencies(cpu):
    wanted = read_toml(TOP / "pyproject.toml")["project"]["dependencies"]
    missing = unmet([*wanted, "click<1", "absent"], read_tools_lock().wheels[cpu])
    assert missing == ["click<1", "absent"], "Reinstall, then run `archwright image --lock-tools`."


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--arch gb10", "archwright build --arch 12.1a"),
        ("--wheel WHEEL --arch 9.0a", "is for 12.1a, not for 9.0a"),
        ("--wheel WHEEL --cpu amd64", "is for aarch64, not for amd64"),
        ("--wheel WHEEL --push vllm", "is not REGISTRY/NAME"),
        ("--wheel WHEEL --label source", "NAME=VALUE"),
        ("--wheel WHEEL --out kept", "not an image"),
        ("--wheel WHEEL", "no locked run-time set"),
    ],
)
def test_a_wrong_call_stops_before_any_work(archwright, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    wheel = released_wheel(tmp_path / "kept", cpu="aarch64")
    outcome = archwright("image", *arguments.replace("WHEEL", f"kept/{wheel.name}").split())
    assert outcome.status == 2
    assert message in outcome.stderr
    assert "==>" not in outcome.stderr
