import codecs
import json
import re

import jsonschema
import pytest
import tomli
from hypothesis import given
from hypothesis import strategies as st

from archwright.core.errors import InputError
from archwright.core.resources import data_folder
from archwright.recipe.catalog import CANARY, all_recipes, find_recipe, recipes_of
from archwright.recipe.loading import load_recipe
from archwright.recipe.lock import Lock, read_lock
from support.runtimes import NEWEST

MINE = 'extends = "0.35.0/12.1a"\nrevision = 7\n'


def saved(tmp_path, content, name="mine.toml"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("typed", ["12.1a", "sm_121a", "121a", "12.1", "gb10", "spark", " GB10 "])
def test_an_architecture_may_be_typed_in_many_ways(typed):
    version = find_recipe(typed).recipe.version()
    assert re.fullmatch(rf"{re.escape(NEWEST)}\+cu130\.sm121a\.\d+", version)


def test_a_bare_capability_means_the_specific_recipe_not_the_family():
    assert find_recipe("12.0").recipe.arch == "12.0a"
    assert find_recipe("12.0f").recipe.arch == "12.0f"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("8.6",), f"no recipe of {NEWEST} for 8.6"),
        (("12.1a", "0.1.0"), "no recipes for '0.1.0'"),
        (("12.1a", "../x"), "not a release"),
        (("12.1a", None, "sparc"), "unknown CPU"),
    ],
)
def test_what_has_no_recipe_is_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        find_recipe(*arguments)


def test_every_shipped_recipe_has_a_current_lock_without_addresses():
    canaries = [f.for_cpu(c) for f in recipes_of(CANARY) for c in ("aarch64", "x86_64")]
    for file in [*all_recipes(), *canaries]:
        lock = file.lock()
        assert lock.cpu == file.recipe.cpu
        assert {lock.cpu, "x86_64"} == set(lock.hosts)
        assert "://" not in file.lock_path.read_text()


def test_the_canary_covers_every_architecture_with_the_engines_toolchain():
    engine, canary = recipes_of("0.35.0"), recipes_of(CANARY)
    assert [file.recipe.arch for file in canary] == [file.recipe.arch for file in engine]
    for ours, theirs in zip(canary, engine, strict=True):
        for cpu, host in theirs.lock().hosts.items():
            assert ours.lock().hosts[cpu] == host.model_copy(update={"assembler": None})


def test_the_run_time_set_has_the_cuda_that_built_the_engine():
    lock = find_recipe("12.1a").lock()
    built_with = {pin for pin in lock.target if pin.name.startswith(("nvidia-", "torch"))}
    assert built_with
    assert built_with <= set(lock.runtime.wheels)


def test_recipes_lists_each_cpu(archwright):
    rows = archwright("recipes", "--json").json["recipes"]
    listed = {(row["engine"], row["arch"], row["cpu"]) for row in rows}
    assert {("0.35.0", "12.1a", "aarch64"), ("0.35.0", "10.0a", "aarch64")} <= listed
    assert ("0.35.0", "10.0a", "x86_64") in listed


def test_the_schema_takes_our_files_and_refuses_a_misspelt_key(archwright):
    schema = archwright("recipes", "--schema").json
    for path in data_folder("recipes").glob("*/[0-9r]*[aef].toml"):
        jsonschema.validate(tomli.loads(path.read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"revison": 2}, schema)


def test_a_users_recipe_shares_our_lock_and_adds_its_patches(tmp_path):
    saved(tmp_path, "text", "fix.patch")
    file = load_recipe(saved(tmp_path, MINE + 'patches = ["fix.patch"]'))
    ours = find_recipe("12.1a", "0.35.0")
    assert file.recipe.version() == "0.35.0+cu130.sm121a.7"
    assert file.lock() == ours.lock()
    assert file.recipe.patches == (*ours.recipe.patches, "fix.patch")


def test_changing_a_pin_needs_a_lock_of_its_own_and_makes_it_stale(tmp_path, archwright):
    path = saved(tmp_path, MINE + 'cuda = "13.0.2"')
    with pytest.raises(InputError, match="has no lock"):
        load_recipe(path).lock()
    (tmp_path / "mine.aarch64.lock.json").write_text(find_recipe("12.1a").lock().to_text())
    outcome = archwright("build", "--recipe", path, "--out", tmp_path / "out")
    assert (outcome.status, "is stale" in outcome.stderr) == (2, True)
    checked = archwright("lock", "--recipe", path, "--check", "--json")
    assert (checked.status, checked.json["locks"][0]["state"]) == (1, "stale")


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + MINE.encode(),
        MINE.replace("\n", "\r\n"),
        MINE.encode("utf-16"),
        MINE + 'cpu = " ARM64 "\narch = "SM_121A"\n',
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    plain = load_recipe(saved(tmp_path, MINE, "plain.toml"))
    assert load_recipe(saved(tmp_path, content)).recipe == plain.recipe


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (MINE + "torhc = '1'\n[compiler]\nglibs = '2'", r"(?s)did you mean 'glibc'.*mean 'torch'"),
        (MINE + "format = 99", "has format 99"),
        (MINE + "arch = 12.1", "arch: Input should be a valid string"),
        (MINE + "patches = ['gone.patch']", "gone.patch"),
        (MINE + "[externals.x]\nfiles = ['../up']", "without '..'"),
        ("extends = 'mine.toml'", "extends itself"),
        ("extends = 'nothing'", "neither beside it nor one of ours"),
        ("engine = \u201c1\u201d", "not valid TOML"),
        ("", "engine: Field required"),
    ],
)
def test_a_bad_recipe_names_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        load_recipe(saved(tmp_path, content))


KEYS = st.sampled_from(["arch", "cpu", "patches", "extends", "compiler", "externals", "revision"])
VALUES = st.one_of(
    st.text(max_size=8), st.integers(-2, 2), st.lists(st.text(max_size=4), max_size=2)
)


@given(KEYS, VALUES)
def test_any_value_gives_a_recipe_or_an_input_error(tmp_path_factory, key, value):
    base = "" if key == "extends" else 'extends = "0.35.0/12.1a"\n'
    path = saved(tmp_path_factory.getbasetemp(), f"{base}{key} = {json.dumps(value)}", "any.toml")
    try:
        outcome = load_recipe(path).recipe.package
    except InputError as error:
        outcome = error.message
    assert outcome == "vllm" or "any.toml" in outcome


def test_a_lock_survives_writing_and_refuses_a_file_name_with_a_path(tmp_path):
    lock = find_recipe("12.1a").lock()
    assert Lock.model_validate_json(lock.to_text()) == lock
    with pytest.raises(InputError, match=r"sdist\.file"):
        read_lock(
            saved(tmp_path, lock.to_text().replace(lock.sdist.file, "../x.tar.gz"), "a.lock.json")
        )
