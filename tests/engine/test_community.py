import json
from contextlib import suppress

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from archwright.core.errors import InputError
from archwright.engine.arguments import options_in
from archwright.engine.community import CommunityRecipe, command_of
from archwright.engine.community_limits import take_recipe
from support.verdicts import judge_with, result

RECIPE = {
    "model": "a/b",
    "container": "vllm-node-tf5",
    "defaults": {"port": 8001, "host": "0.0.0.0", "tokens": 3, "draft": '{"n": {tokens}}'},
    "env": {"VLLM_MARLIN_USE_ATOMIC_ADD": 1},
    "command": "vllm serve {model} \\ \n  # a remark\n  --port {port} --host {host} \\\n",
}


@pytest.fixture
def write(tmp_path):
    def make(more="", encoding="utf-8", **changes):
        table = RECIPE | {"command": RECIPE["command"] + more} | changes
        text = yaml.safe_dump(table).replace("\n", "\r\n")
        (tmp_path / "r.yaml").write_bytes(text.encode(encoding))
        return tmp_path / "r.yaml"

    return make


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_plain_recipe(write, encoding):
    taken = take_recipe(write("--seed 1 --load-format fastsafetensors", encoding), ("--seed", "2"))
    assert (taken.model, taken.arguments) == ("a/b", ("--port", "8001", "--seed", "2"))
    assert (taken.variables, taken.needs) == ({"VLLM_MARLIN_USE_ATOMIC_ADD": "1"}, [])
    assert len(taken.left_out) == 2


@pytest.mark.parametrize(
    "written",
    ['\'{{"a": {{"n": {tokens}}}}}\'', '\'{"a": {"n": {tokens}}}\'', "'{\"a\": {draft}}'"],
)
def test_json_in_either_spelling(write, written):
    assert json.loads(take_recipe(write(f"-sc {written}"), ()).arguments[-1]) == {"a": {"n": 3}}


def test_a_recipe_without_a_command_is_its_defaults(write):
    defaults = {"tensor_parallel": 2, "enforce_eager": True, "async_scheduling": False}
    taken = take_recipe(write(command=None, defaults=defaults, model_revision="v1"), ())
    expected = {"tensor-parallel-size": "2", "enforce-eager": True, "revision": "v1"}
    assert options_in(taken.arguments) == expected


def test_none_of_its_code_is_taken_unasked(write):
    more = "--trust-rem --reasoning-parser-plugin x.py --chat-template fixed.jinja --config c.yaml"
    more += " --worker-c a.B --middlew a.b --allowed-local-media-path / -sc.method custom_class"
    env = {"LD_PRELOAD": "x", "VLLM_PLUGINS": "x", "TRITON_PTXAS_PATH": "x", "VLLM_X": "$(id)"}
    path = write(more, mods=["mods/fix"], build_args=["--exp-mxfp4"], env=env)
    taken = take_recipe(path, ())
    assert (taken.arguments, taken.variables) == (("--port", "8001"), {})
    for named in ("mods/fix", "--exp-mxfp4", "--reasoning-parser-plugin", "fixed.jinja"):
        assert named in " ".join(taken.needs)
    assert "--trust-remote-code" in take_recipe(path, ("--trust-remote-code",)).arguments
    assert "a/fork" in take_recipe(write(container="a/fork"), ()).needs[0]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"more": "; touch x"}, "needs a shell"),
        ({"more": "--seed $(id)"}, "needs a shell"),
        ({"more": "--seed `id`"}, "needs a shell"),
        ({"more": "--seed 'open"}, "cannot read the command"),
        ({"more": "--seed {absent}"}, "which `defaults` lacks"),
        ({"defaults": {"port": "{port}{port}", "host": ""}}, "refers to itself"),
        ({"command": "pip install x\nvllm serve a/b"}, "does not begin with"),
        ({"runtime": "sglang"}, "not for vLLM"),
        ({"env": ["A=1"]}, "is not valid"),
        ({"padding": "x" * 300_000}, "larger than the limit"),
    ],
)
def test_what_cannot_be_read_is_named(write, changes, cause):
    with pytest.raises(InputError, match=cause):
        take_recipe(write(**changes), ())


@given(st.text("vlm ser{}a'\"\\\n#$;=-"), st.text("{}a '"))
def test_any_command_gives_words_or_a_clear_error(tail, value):
    with suppress(InputError):
        recipe = CommunityRecipe(command=f"vllm serve m {tail}", defaults={"a": value})
        assert command_of(recipe, "r.yaml")[0][0] == "m"


def test_serve_and_rehearse_take_a_recipe(archwright, started, runtime, write, monkeypatch):
    cases, here = judge_with(monkeypatch, lambda _: result("runs")), ("--venv", runtime.folder)
    assert archwright("serve", write(model="./m"), *here).status == 0
    assert options_in(started[0].words)["host"] == "127.0.0.1"
    assert started[0].variables["VLLM_MARLIN_USE_ATOMIC_ADD"] == "1"
    assert cases[0].variables == {"VLLM_MARLIN_USE_ATOMIC_ADD": "1"}
    assert "need 2 GPUs" in archwright("serve", write("-tp 2", model="./m"), *here).stderr

    modded = write(model="./m", mods=["mods/fix"])
    assert (
        "the mod mods/fix" in archwright("rehearse", modded, *here, "--json").json["unchecked"][0]
    )
    assert ("the mod mods/fix" in archwright("serve", modded, *here).stderr, len(started)) == (
        True,
        1,
    )
    assert archwright("serve", modded, *here, "--force").status == 0
