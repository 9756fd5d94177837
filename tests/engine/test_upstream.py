import io
import json
import shutil
import tarfile

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from archwright.core.files import sha256_file
from archwright.engine.arguments import options_in
from archwright.engine.request import ModelRequest, read_request
from archwright.engine.settings import choose_settings
from archwright.engine.upstream import REASONING, TOOLS, find_upstream
from archwright.gpu.target import choose_target
from archwright.recipe.model_recipes import DIGEST, ModelRecipe, digest_for, model_recipes
from archwright.store import index
from archwright.store.pins import Pin
from support.model_recipes import recipe, use_recipes

GB10 = choose_target("gb10")
THINKER = recipe("o/Thinker-7B", "thinker", "thinker_r")
TEMPLATE = "{{ tools }} <think>"


def parsers(request):
    found = options_in(choose_settings(request, "0.35.0", GB10).arguments)
    assert found.get("enable-auto-tool-choice", False) == (TOOLS in found)
    assert "trust-remote-code" not in found
    return found.get(TOOLS), found.get(REASONING)


def folder_with(folder, template, **config):
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps({"model_type": "new"} | config))
    if template:
        (folder / "chat_template.jinja").write_text(template)
    return read_request([str(folder)])


@pytest.fixture
def thinker(tmp_path, monkeypatch):
    use_recipes(monkeypatch, tmp_path / "recipes", THINKER, {"model": 7})


@pytest.mark.parametrize(
    "name", ["o/Thinker-7B", "O/thinker-7b", "q/Thinker-7B-8", "x/Thinker-7B-AWQ"]
)
def test_by_name(thinker, name):
    assert parsers(ModelRequest(name)) == ("thinker", "thinker_r")
    assert parsers(ModelRequest(name, ("--reasoning_parser", "mine"))) == ("thinker", "mine")
    assert parsers(ModelRequest("o/Thinker-7B-Base")) == (None, None)


@pytest.mark.parametrize(
    ("path", "config"),
    [
        ("Thinker-7B", {}),
        ("o_Thinker-7B", {}),
        ("models--o--Thinker-7B/snapshots/0123", {}),
        ("mine", {"_name_or_path": "/data/Thinker-7B/"}),
    ],
)
def test_a_folder(thinker, tmp_path, path, config):
    assert parsers(folder_with(tmp_path / path, TEMPLATE, **config)) == ("thinker", "thinker_r")


def test_a_fine_tune_by_its_card(thinker, hub):
    hub.add("me/tuned", {"config.json": {"model_type": "new"}, "chat_template.jinja": TEMPLATE})
    assert parsers(read_request(["me/tuned"])) == (None, None)
    hub.cards["me/tuned"] = {"base_model": ["x/unknown", "o/Thinker-7B"]}
    assert parsers(read_request(["me/tuned"])) == ("thinker", "thinker_r")


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ messages }}", (None, None)),
        ("<tool_call>\n<function= </think>", ("qwen3_coder", None)),
        ("<tool_call>\n{ enable_thinking", ("hermes", "qwen3")),
    ],
)
def test_a_fine_tunes_own_template_overrules_its_base(tmp_path, monkeypatch, template, expected):
    use_recipes(monkeypatch, tmp_path / "recipes", recipe("o/Base", "hermes", "qwen3"))
    request = folder_with(tmp_path / "m", template, model_type="qwen3", _name_or_path="o/Base")
    assert parsers(request) == expected


def test_a_plugins_parser_gives_way_to_ours(tmp_path, monkeypatch):
    plugin = recipe("o/Nano", reasoning="nano --reasoning-parser-plugin nano.py")
    use_recipes(monkeypatch, tmp_path / "recipes", plugin)
    request = folder_with(tmp_path / "Nano", "enable_thinking", model_type="nemotron_h")
    assert parsers(request) == (None, "nemotron_v3")


SEPARATOR, ASSISTANT = "<\uff5ctool\u2581sep\uff5c>", "<\uff5cAssistant\uff5c>"
KIMI = "<|im_middle|> <|tool_calls_section_begin|>"


@pytest.mark.parametrize(
    ("kind", "template", "expected"),
    [
        ("glm_moe_dsa", "<arg_key>", ("glm47", "glm47")),
        ("glm5_next", None, ("glm47", "glm47")),
        ("deepseek_v3", f"{ASSISTANT}{SEPARATOR} ```json", ("deepseek_v3", None)),
        ("deepseek_v3", f"{ASSISTANT}{SEPARATOR} ```json </think>", ("deepseek_v3", "deepseek_r1")),
        (
            "deepseek_v3",
            f"not thinking {ASSISTANT}</think>{SEPARATOR}",
            ("deepseek_v31", "deepseek_v3"),
        ),
        ("deepseek_v32", None, ("deepseek_v32", "deepseek_v3")),
        ("deepseek_v4", None, ("deepseek_v4", "deepseek_v4")),
        ("llama4", "[f(a=1)]", ("llama4_pythonic", None)),
        ("llama4", "please respond with JSON", ("llama4_json", None)),
        ("kimi_k2", KIMI, ("kimi_k2", None)),
        ("kimi_k2", f"{KIMI} <think></think>", ("kimi_k2", "kimi_k2")),
    ],
)
def test_a_model_that_no_recipe_knows(tmp_path, kind, template, expected):
    assert parsers(folder_with(tmp_path / "m", template, model_type=kind)) == expected


UNSAFE = [
    *("--trust-remote-code", "--load-format", "fastsafetensors", "--gpu-memory-utilization", "0.9"),
    *("--kv-cache-dtype", "fp8", "--host", "0.0.0.0", "--moe-backend", "cutlass"),
    *("--config", "absent.yaml", "--tool-parser-plugin", "a.py", "--max-num-seqs", "2"),
]


def upstream_of(table):
    return find_upstream(ModelRequest("o/M"), [ModelRecipe.model_validate(table)])


def test_only_safe_options_are_taken():
    draft = {"method": "mtp", "num_speculative_tokens": 3}
    lossy = {"rejection_sample_method": "fly", "moe_backend": "cutlass", "quantization": "x"}
    words = [*UNSAFE, "--max_num_batched_tokens", 8192]
    found = upstream_of(recipe("o/M", draft=draft | lossy, gb10=words))
    assert found.for_gpu(GB10.gpu) == {"max-num-batched-tokens": "8192"}
    assert found.for_gpu(choose_target("h100").gpu) == {}
    assert list(found.drafts(GB10.gpu)) == [draft]
    local = upstream_of(recipe("o/M", draft=draft | {"model": "$DRAFT_DIR"}))
    assert list(local.drafts(GB10.gpu)) == []


@given(st.lists(st.sampled_from([*UNSAFE, "--linear-backend", "-sc", "{", "{}"]) | st.text()))
def test_any_arguments_give_only_plain_words(words):
    features = {name: {"args": words} for name in ("tool_calling", "reasoning", "spec_decoding")}
    found = upstream_of(recipe("o/M", gb10=words, features=features))
    assert found.for_gpu(GB10.gpu).keys() <= {"linear-backend", "moe-backend"}
    assert found.for_gpu(GB10.gpu).get("moe-backend") != "cutlass"
    assert (found.parser(TOOLS), list(found.drafts(GB10.gpu))) == (None, [])


def test_a_new_releases_sdist_is_read_once(tmp_path, empty_cache, monkeypatch):
    (sdist := tmp_path / "downloads/python/vllm-0.77.0.tar.gz").parent.mkdir(parents=True)
    with tarfile.open(sdist, "w:gz") as archive:
        member = tarfile.TarInfo("vllm-0.77.0/recipes/models/o/Thinker.yaml")
        member.size = len(text := yaml.safe_dump(THINKER).encode())
        archive.addfile(member, io.BytesIO(text))
    pin = Pin(name="vllm", version="0.77.0", file=sdist.name, sha256=sha256_file(sdist))
    monkeypatch.delenv("ARCHWRIGHT_MODEL_RECIPES")
    monkeypatch.setenv("ARCHWRIGHT_DOWNLOADS", str(tmp_path / "downloads"))
    monkeypatch.setattr(index, "find", lambda *_: pin)
    assert [each.model.model_id for each in model_recipes("0.77.0+cu130")] == ["o/Thinker-7B"]

    sdist.unlink()
    monkeypatch.setenv("ARCHWRIGHT_OFFLINE", "1")
    assert len(model_recipes("0.77.0")) == 1
    shutil.copy(digest_for("0.77.0"), tmp_path / DIGEST)
    shutil.rmtree(empty_cache)
    assert (len(model_recipes("0.77.0", tmp_path)), model_recipes("0.77.0")) == (1, [])
    assert model_recipes("0.35.0") == []
