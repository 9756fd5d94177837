import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from archwright.core.errors import InputError
from archwright.core.resources import data_folder
from archwright.engine.arguments import engine_arguments, options_in
from archwright.engine.request import ModelRequest, read_request
from archwright.engine.settings import choose_settings
from archwright.gpu.target import choose_target

ALWAYS = {"gpu-memory-utilization": "0.7", "max-model-len": "auto"}
MOE = {"model_type": "mixtral", "num_local_experts": 8}
FP4 = {"type": "float", "num_bits": 4, "group_size": 16}


def settings_of(request, release="0.35.0", gpu="gb10"):
    return choose_settings(request, release, choose_target(gpu))


def chosen(folder="m", config=MOE, own=(), **rest):
    """Our own options for the engine. `folder` holds any files beside the configuration."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = folder if isinstance(folder, Path) else Path(scratch)
        (folder / "config.json").write_text(json.dumps(config))
        settings = settings_of(read_request([str(folder), *own]), **rest).chosen
    assert all(setting.reason for setting in settings)
    return options_in(engine_arguments([word for each in settings for word in each.words]))


@pytest.mark.parametrize(
    ("model", "profile"),
    [
        ("openai/gpt-oss-120b", "gpt-oss"),
        ("someone/gpt-oss-20b-BF16", "other"),
        ("Qwen/Qwen3-VL-30B-A3B-Instruct", "qwen-vl"),
        ("Qwen/Qwen3-VL-30B-A3B-Instruct-FP8", "qwen-vl-fp8"),
        ("Qwen/Qwen2.5-VL-7B-Instruct-AWQ", "qwen-vl-quantized"),
        ("gpt-oss-fans/Llama-3", "other"),
        ("x" * 5000, "other"),
    ],
    ids=lambda text: text[:40],
)
def test_a_family_by_name(model, profile):
    assert settings_of(ModelRequest(model)).profile == profile


def test_a_folder_goes_by_its_configuration(tmp_path):
    folder = tmp_path / "gpt-oss"
    folder.mkdir()
    config = {"model_type": "qwen3_vl", "text_config": {"quantization_config": None}}
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    assert settings_of(read_request([str(folder)])).profile == "qwen-vl"


def facts_of(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    return read_request([str(folder)]).facts


@pytest.mark.parametrize(
    ("quantization", "experts"),
    [
        (None, "none"),
        ({"quant_method": "fp8", "activation_scheme": "static"}, "fp8-static"),
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, "fp8-block"),
        ({"quant_method": "mxfp4"}, "mxfp4"),
        ({"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8"}, "nvfp4"),
        ({"config_groups": {"a": {"weights": FP4, "input_activations": FP4}}}, "nvfp4"),
        ({"config_groups": {"a": {"weights": FP4}}}, "nvfp4-a16"),
        (
            {
                "quant_algo": "MIXED_PRECISION",
                "quantized_layers": {
                    "0.attention": {"quant_algo": "FP8"},
                    "0.mlp.experts": {"quant_algo": "W4A16_NVFP4"},
                },
            },
            "nvfp4-a16",
        ),
    ],
)
def test_the_experts_format_is_known_and_backends_are_left_to_vllm(tmp_path, quantization, experts):
    config = {**MOE, "quantization_config": quantization}
    assert facts_of(tmp_path, config).experts == experts
    assert chosen("m", config) == ALWAYS


def test_a_format_in_modelopts_own_file(tmp_path):
    (tmp_path / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "NVFP4"}}')
    assert facts_of(tmp_path, {"model_type": "llama"}).formats == {"nvfp4"}


def test_only_shared_memory_is_rationed():
    dense = {"model_type": "llama"}
    assert chosen("m", dense) == chosen("m", dense, gpu="thor") == ALWAYS
    assert chosen("m", dense, gpu="rtx5090") == {"max-model-len": "auto"}


@pytest.mark.parametrize("release", ["0.30.0", "0.77.1rc1.dev3+g0123", "1.0.0"])
def test_a_release_that_we_have_never_seen_gets_the_nearest_ones_settings(release):
    assert chosen(release=release) == ALWAYS


@pytest.mark.parametrize(
    ("kind", "template", "tools", "reasoning"),
    [
        ("gpt_oss", None, "openai", "openai_gptoss"),
        ("qwen3", r"<tool_call>\n{ {% if enable_thinking %}", "hermes", "qwen3"),
        ("qwen3", r"<tool_call>\n{ <think> {% if add_generation_prompt %}", "hermes", None),
        ("qwen3_vl", "{% if add_generation_prompt %}<think>", "hermes", "qwen3"),
        ("nemotron_h", "<tool_call>\n<function=f> enable_thinking", "qwen3_coder", "nemotron_v3"),
        ("llama", "Environment: ipython", "llama3_json", None),
        ("llama", "{{ message }}", None, None),
        ("qwen2", "{% if add_generation_prompt %}<think>", None, "deepseek_r1"),
    ],
)
def test_parsers(tmp_path, kind, template, tools, reasoning):
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    found = chosen(tmp_path, {"model_type": kind})
    assert (found.get("tool-call-parser"), found.get("reasoning-parser")) == (tools, reasoning)
    assert found.get("enable-auto-tool-choice", False) == bool(tools)


@pytest.mark.parametrize(
    ("own", "left_out"),
    [
        (["--gpu_memory_utilization=0.5"], "gpu-memory-utilization"),
        (["--device-memory-utilization", "0.5"], "gpu-memory-utilization"),
        (["--gpu-mem", "0.5"], "gpu-memory-utilization"),
        (["--max-model-len", "-1", "-tp", "2"], "max-model-len"),
    ],
)
def test_the_users_flags_win(own, left_out):
    assert chosen("m", MOE).keys() - chosen("m", MOE, own).keys() == {left_out}


def test_the_users_file_wins_and_the_memory_limit_stays(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_bytes(b"\xef\xbb\xbfmax_model_len: 4096\r\n")
    assert chosen("m", {"model_type": "llama"}, [f"--config={file}"]) == {
        "gpu-memory-utilization": "0.7"
    }
    file.write_text("[")
    with pytest.raises(InputError, match="not valid YAML"):
        chosen(own=["--config", str(file)])


def test_a_gpus_file_is_laid_over_the_common_one(tmp_path, monkeypatch):
    release = shutil.copytree(data_folder("recipes") / "0.35.0", tmp_path / "0.99.0")
    monkeypatch.setenv("ARCHWRIGHT_RECIPES", str(tmp_path))
    for part, text in {"common": "seed: 1\nport: 8001", "12.1a": "seed: 2"}.items():
        (release / "serve" / part).mkdir()
        (release / "serve" / part / "other.yaml").write_text(text)
    for gpu, seed in (("gb10", "2"), ("h100", "1")):
        found = options_in(settings_of(ModelRequest("m"), "0.99.0", gpu).arguments)
        assert (found["seed"], found["port"]) == (seed, "8001")


def test_the_additions_of_an_older_file_become_settings(tmp_path, monkeypatch):
    (folder := tmp_path / "0.99.0/serve").mkdir(parents=True)
    monkeypatch.setenv("ARCHWRIGHT_RECIPES", str(tmp_path))
    text = 'format = 1\n[[additions]]\nname = "think"\narguments = ["--reasoning-parser", "qwen3"]'
    (folder / "profiles.toml").write_text(text)
    found = [options_in(settings_of(ModelRequest(m), "0.99.0").arguments) for m in ("Think", "m")]
    assert [each.get("reasoning-parser") for each in found] == ["qwen3", None]


def test_an_older_files_pins_that_only_avoided_a_compile_are_dropped(tmp_path, monkeypatch):
    (folder := tmp_path / "0.99.0/serve").mkdir(parents=True)
    monkeypatch.setenv("ARCHWRIGHT_RECIPES", str(tmp_path))
    rule = '[[settings]]\noptions = {{ {}-backend = "cutlass" }}\nreason = "Mine."\n'
    text = rule.format("linear") + rule.format("moe") + 'until_warm = "fused_moe_120"'
    (folder / "profiles.toml").write_text(text)
    assert [name for name in chosen(release="0.99.0") if "backend" in name] == ["linear-backend"]
    for own in (
        ["--kernel-config", '{"linear_backend": "x"}'],
        ["--kernel-config.linear_backend=x"],
    ):
        assert "linear-backend" not in chosen(own=own, release="0.99.0")


def test_naming_the_settings():
    plan = settings_of(ModelRequest("mine", profile=" GPT_OSS"))
    assert (plan.profile, options_in(plan.arguments)["tool-call-parser"]) == ("gpt-oss", "openai")
    with pytest.raises(InputError, match="no serving settings named"):
        settings_of(ModelRequest("mine", profile="../12.1a/gpt-oss"))


def test_serve_prints_the_command_and_becomes_vllm(runtime, monkeypatch):
    monkeypatch.setenv("PATH", str(runtime.bin))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    extra = ("-tp", "2", "--api-key", "s3cret-value-1234", "--served-model-name", "a b; c")
    call = [sys.executable, "-m", "archwright", "serve", "openai/gpt-oss-20b", *extra]
    shown, ran = subprocess.run(call, capture_output=True, text=True).stdout.splitlines()
    settings = settings_of(ModelRequest("openai/gpt-oss-20b", extra))
    assert json.loads(ran)["argv"] == ["serve", "openai/gpt-oss-20b", *settings.arguments]
    assert f"{runtime.bin}/vllm serve openai/gpt-oss-20b --gpu-memory-util" in shown
    assert shown.endswith("'a b; c'")
    assert "s3cret" not in shown


def test_serve_needs_an_environment(archwright, tmp_path):
    outcome = archwright("serve", "s3://bucket/model", "--venv", tmp_path)
    assert (outcome.status, "archwright install" in outcome.stderr) == (2, True)
