"""A model on Hugging Face: what is final stops at once, and what is passing is retried."""

import json

import huggingface_hub
import pytest

from archwright.core.errors import ArchwrightError, InputError
from archwright.engine.other_models import with_folders
from archwright.engine.request import read_request
from archwright.engine.weights import WeightDownload, content_of

CONFIG = {"config.json": {"model_type": "mixtral", "num_local_experts": 8}}
MODEL = CONFIG | {"model.safetensors": "weights"}


@pytest.fixture(autouse=True)
def _own_cache(empty_cache, monkeypatch):
    monkeypatch.setattr("archwright.store.network._PAUSES", (0.01,) * 4)


def test_only_small_files_are_fetched_and_only_once(hub):
    hub.add("a/b", MODEL | {"tokenizer.json": "{}", "checkpoint-5/config.json": "{}"})
    for _ in range(2):
        assert read_request(["a/b"]).files.files == ("config.json", "tokenizer.json")
    assert hub.sent == {"config.json": len(json.dumps(CONFIG["config.json"])), "tokenizer.json": 2}


def test_a_misspelt_or_gated_model_is_final(hub):
    hub.add("a/b", MODEL)
    hub.tokens["a/b"] = "s3cret"
    with pytest.raises(InputError, match="a/c was not found"):
        read_request(["a/c"])
    with pytest.raises(InputError, match="a/b at the revision v9 was not found"):
        read_request(["a/b", "--revision", "v9"])
    with pytest.raises(InputError, match="is gated"):
        read_request(["a/b"])
    assert read_request(["a/b", "--hf-token", "s3cret"]).facts.experts == "none"
    assert read_request(["a/c"], force=True).files is None


def test_a_busy_hub_is_asked_again_and_never_taken_for_an_answer(hub):
    hub.add("a/b", MODEL)
    hub.add("a/c", MODEL)
    hub.faults += [429, 503]
    assert read_request(["a/b"]).facts.experts == "none"
    hub.faults += [429] * 9
    with pytest.raises(ArchwrightError, match="status 429"):
        read_request(["a/c"])


def test_a_stalled_hub_ends_in_an_error_or_in_the_users_own_copy(hub, monkeypatch):
    hub.add("a/b", MODEL)
    monkeypatch.setenv("ARCHWRIGHT_TIMEOUT", "0.5")
    own = [huggingface_hub.hf_hub_download("a/b", name) for name in MODEL]
    hub.faults += ["silent"] * 9
    assert str(read_request(["a/b"]).files.folder / "config.json") == own[0]
    with pytest.raises(ArchwrightError, match="cannot download the list of a/c"):
        read_request(["a/c"])


def test_offline_an_earlier_copy_serves_and_an_unknown_model_is_left_to_vllm(hub, monkeypatch):
    hub.add("a/b", MODEL)
    read_request(["a/b"])
    monkeypatch.setenv("ARCHWRIGHT_OFFLINE", "1")
    hub.faults += [500]
    assert read_request(["a/b"]).facts.kind == "mixtral"
    assert "downloads are off" in read_request(["a/c"]).unread.message
    assert hub.faults == [500]


def test_a_repository_cannot_write_outside_its_folder(hub):
    hub.add("a/b", CONFIG | {"../x.py": ""})
    with pytest.raises(ArchwrightError, match="outside its repository"):
        read_request(["a/b", "--trust-remote-code"])


def test_a_settings_file_chooses_the_revision_and_the_trust(hub, tmp_path):
    hub.add("a/b", CONFIG | {"modeling.py": ""}, revision="v2")
    (file := tmp_path / "mine.yaml").write_text("revision: v2\ntrust_remote_code: true\n")
    assert read_request(["a/b", "--config", str(file)]).files.files == (
        "config.json",
        "modeling.py",
    )


def test_every_repository_that_the_arguments_name_is_fetched(hub, tmp_path):
    hub.add("a/b", MODEL)
    hub.add("a/draft", CONFIG, revision="v2")
    hub.add("a/words", {"tokenizer.json": "{}"})
    hub.add("a/lora", {"adapter_config.json": "{}"})
    draft = {"model": "a/draft", "revision": "v2", "num_speculative_tokens": 2}
    own = ["-sc", json.dumps(draft), "--tokenizer=a/words", "--generation-config", "vllm"]
    own += ["--lora-modules", "x=a/lora", '{"name": "a/lora", "path": "a/lora"}']
    others = read_request(["a/b", *own]).others
    assert list(others) == ["a/draft", "a/words", "a/lora"]
    assert with_folders(own, {name: name.upper() for name in others}) == (
        *("-sc", json.dumps(draft | {"model": "A/DRAFT"}), "--tokenizer", "A/WORDS"),
        *("--generation-config", "vllm"),
        *("--lora-modules", "x=A/LORA", '{"name": "a/lora", "path": "A/LORA"}'),
    )
    assert read_request(["a/b", "--spec-model", "ngram"]).others == {}
    with pytest.raises(InputError, match="the draft model: a/drat was not found"):
        read_request(["a/b", "--spec-model", "a/drat"])


def test_only_the_weights_that_vllm_reads_are_downloaded(hub, monkeypatch):
    counted = []
    index = {"weight_map": {"a": "1.safetensors", "b": "1.safetensors"}}
    copies = dict.fromkeys(["1.safetensors", "old.safetensors", "original/x.safetensors"], "12345")
    hub.add("a/b", CONFIG | copies | {"model.safetensors.index.json": index})
    download = WeightDownload(read_request(["a/b"]))
    assert download.size == 5
    monkeypatch.setattr("archwright.core.progress.Transfer.add", lambda _, n: counted.append(n))
    download.finish()
    assert sum(counted) == 5
    assert [name for name in hub.sent if name.endswith("safetensors")] == ["1.safetensors"]
    assert WeightDownload(read_request(["a/b"])).size == 0


def test_a_model_has_the_same_content_on_the_hub_and_in_a_folder(hub, tmp_path):
    hub.add("a/b", MODEL)
    (folder := tmp_path / "copy").mkdir()
    (folder / "config.json").write_text(json.dumps(CONFIG["config.json"]))
    (folder / "model.safetensors").write_text("weights")
    on_hub = content_of(read_request(["a/b"]).files)
    assert content_of(read_request([str(folder)]).files) == on_hub
    (folder / "model.safetensors").write_text("tuned!!")
    assert content_of(read_request([str(folder)]).files) != on_hub
