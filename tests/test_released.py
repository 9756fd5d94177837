"""What the first release offered and wrote still works. It made the files in released/."""

import ast
import importlib
import inspect
import json
import shutil
from pathlib import Path

import click
import pytest

import revisions
from archwright.cli.main import cli
from archwright.core.files import sha256_file
from archwright.core.models import read_toml
from archwright.recipe.loading import load_recipe
from archwright.recipe.manifest import read_manifest
from support.wheels import make_wheel

RELEASED = Path(__file__).parent / "released"
ROOT = RELEASED.parent.parent
INTERFACE = read_toml(RELEASED / "interface.toml")
VERSION = "1.0+cu130.sm121a.1"


@pytest.mark.parametrize(("name", "flags"), INTERFACE["commands"].items())
def test_commands_keep_their_flags(name, flags):
    command = cli.get_command(click.Context(cli), name)
    known = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
    assert set(flags) <= known


def test_nox_keeps_its_sessions():
    nodes = ast.parse((ROOT / "noxfile.py").read_text()).body
    sessions = {node.name for node in nodes if getattr(node, "decorator_list", None)}
    assert set(INTERFACE["sessions"]) <= sessions


@pytest.mark.parametrize(("path", "names"), INTERFACE["parameters"].items())
def test_public_names_import_and_take_the_same_calls(path, names):
    module = importlib.import_module(path)
    page = (ROOT / "docs/api.md").read_text()
    assert [name for name in module.__all__ if f"`{name}`" not in page] == []
    for name, old in names.items():
        found = getattr(module, name)
        now = inspect.signature(found).parameters if callable(found) else {}
        assert [each for each in now if each in old] == old, name
        added = [each for each in now.values() if each.name not in old]
        assert all(each.default is not each.empty for each in added), name


def test_released_versions_are_never_recorded_again():
    released = json.loads((RELEASED / "revisions.json").read_text())
    assert revisions.changed(released, revisions.recorded()) == [], "Raise their revision."


def test_a_recipe_and_its_lock_open_and_the_lock_is_not_stale():
    file = load_recipe(RELEASED / "12.1a.toml")
    assert file.lock().to_text() == file.lock_path.read_text()


def released_wheel(folder):
    files = {f"archwright_canary-{VERSION}.dist-info/archwright.json": RELEASED / "archwright.json"}
    tag = "cp311-abi3-manylinux_2_28_aarch64"
    return make_wheel(folder, files, name="archwright_canary", version=VERSION, tag=tag)


def test_a_wheels_manifest_opens_and_is_written_back_byte_for_byte(tmp_path):
    manifest = read_manifest(released_wheel(tmp_path))
    assert manifest.to_bytes() == (RELEASED / "archwright.json").read_bytes()
    assert manifest.lock.digest == manifest.lock_digest


def test_an_index_opens_and_loses_nothing(archwright, empty_cache, tmp_path):
    site = tmp_path / "site"
    wheel = released_wheel(site / "sm121a/files")
    (old,) = json.loads((RELEASED / "index.json").read_text())["wheels"]
    assert sha256_file(wheel) == old["sha256"]
    shutil.copy(RELEASED / "index.json", site)
    outcome = archwright("index", "--out", site, "--yank", VERSION, "--reason", "old")
    assert outcome.status == 0, outcome.stderr
    (new,) = json.loads((site / "index.json").read_text())["wheels"]
    assert holds(new, old | {"yanked": "old"})


def holds(new, old):
    """Whether `new` is `old`, but for added keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old
