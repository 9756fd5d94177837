import json

import pytest

from archwright.core.errors import InputError
from archwright.engine import model_files
from archwright.gpu.catalog import all_gpus
from archwright.rehearse import engine_in, find_hardware, find_model

CONFIG = json.dumps({"model_type": "llama"})


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text(CONFIG)
    return tmp_path / "model"


def test_weights_are_never_taken_and_code_only_when_trusted(folder):
    names = ["model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "a.gguf"]
    for name in [*names, "tokenizer.json", "modeling.py"]:
        (folder / name).write_text("{}")
    assert find_model(str(folder)).files == ("config.json", "tokenizer.json")
    assert "modeling.py" in find_model(str(folder), with_code=True).files


def test_a_fine_tunes_checkpoints_and_logs_do_not_count(folder):
    for name in ("checkpoint-5/tokenizer.json", "checkpoint-5/config.json", "train.json"):
        (folder / name).parent.mkdir(exist_ok=True)
        with (folder / name).open("wb") as stream:
            stream.truncate(model_files.MAX_BYTES)
    assert find_model(str(folder)).files == ("config.json",)
    (folder / "config.json").unlink()
    with pytest.raises(InputError, match="has no config") as raised:
        find_model(str(folder))
    assert "checkpoint-5" in raised.value.fix


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_configuration_as_an_editor_saved_it(folder, tmp_path, encoding):
    (folder / "config.json").write_bytes(f"{CONFIG}\r\n".encode(encoding))
    find_model(f" {folder}/config.json ").copy_to(tmp_path / "copy")
    assert (tmp_path / "copy/config.json").read_text() == f"{CONFIG}\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [("{", "not valid JSON"), ("[]", "not a model's configuration"), (None, "has no config.json")],
)
def test_an_unusable_configuration_is_named(folder, text, cause):
    (folder / "config.json").write_text(text) if text else (folder / "config.json").unlink()
    with pytest.raises(InputError, match=cause):
        find_model(str(folder))


def test_small_files_have_a_limit(folder):
    with (folder / "tokenizer.json").open("wb") as stream:
        stream.truncate(model_files.MAX_BYTES)
    with pytest.raises(InputError, match="the limit is 256 MiB"):
        find_model(str(folder))


@pytest.mark.parametrize("name", ["", "./absent", "a/b/c", "x" * 5000 + "/y/z"])
def test_what_is_neither_a_folder_nor_a_name(name):
    with pytest.raises(InputError, match="neither a folder nor"):
        find_model(name)


def test_a_name_that_is_not_cached_cannot_be_had_offline(empty_cache, monkeypatch):
    monkeypatch.setenv("ARCHWRIGHT_OFFLINE", "1")
    with pytest.raises(InputError, match="downloads are off"):
        find_model("someone/something")


def test_every_gpu_that_we_build_for_has_a_virtual_one():
    wanted = [gpu for gpu in all_gpus() if gpu.capability >= (9, 0)]
    assert [find_hardware(gpu.id).gpu for gpu in wanted] == wanted


def test_a_card_is_known_by_the_names_that_people_type():
    names = ["DGX Spark", "NVIDIA GeForce RTX 5070 Ti", "rtx5070", "NVIDIA GH200 480GB", "GB200"]
    assert [find_hardware(n).id for n in names] == [
        "gb10",
        "rtx5070ti",
        "rtx5070",
        "gh200",
        "gb200",
    ]
    assert find_hardware("thor", 64 << 30).card.memory_mib == 65536


def test_a_card_that_is_not_listed_needs_its_memory():
    assert find_hardware("sm_120").id == "rtx5090"
    assert find_hardware("RTX PRO 5000", 48 << 30).card.memory_mib == 49152
    for name, memory in (("RTX PRO 5000", None), ("RTX 4090", 24 << 30)):
        with pytest.raises(InputError, match=f"no virtual {name}"):
            find_hardware(name, memory)


@pytest.fixture
def environment(tmp_path):
    site = tmp_path / "env/lib/python3.12/site-packages"
    files = {
        "vllm-1.0.dist-info/METADATA": "Name: vllm\nVersion: 1.0\n",
        "vllm/__init__.py": "",
        "nvidia/cu13/lib/libcudart.so.13": "",
    }
    for name, text in files.items():
        (site / name).parent.mkdir(parents=True)
        (site / name).write_text(text)
    (tmp_path / "env/bin").mkdir()
    (tmp_path / "env/bin/python").symlink_to("/bin/sh")
    return tmp_path / "env"


def test_an_edit_of_the_engine_is_not_answered_from_the_cache(environment):
    before = engine_in(environment)
    assert engine_in(environment).key == before.key
    (before.site / "vllm/__init__.py").write_text("edited = True\n")
    assert engine_in(environment).key != before.key


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--gpu", "gb11"], "unknown GPU"),
        (["--gpu", "gb10", "--driver", "new"], "not a driver version"),
        (["--gpu", "gb10", "--venv", "/", "--wheel", "vllm==1"], "give only one"),
        (["--gpu", "gb10", "--venv", "/usr/share"], "not a virtual environment"),
        (["--gpu", "gb10", "--wheel", "absent.whl"], "does not exist"),
    ],
)
def test_a_wrong_call_is_refused_before_any_work(archwright, folder, options, cause):
    outcome = archwright("rehearse", folder, "--json", *options)
    assert outcome.status == 2
    assert cause in outcome.json["error"]
