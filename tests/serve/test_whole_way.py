"""From an empty folder to a real vLLM that answers, on a virtual Spark."""

import importlib
import json
import shutil
import subprocess
import threading
from pathlib import Path

import pytest
import requests

from support.servers import PROGRAM, free_port

pytestmark = [pytest.mark.toolchain, pytest.mark.xdist_group("rehearse")]

EXPERTS = {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "hidden_size": 128,
    "intermediate_size": 128,
    "moe_intermediate_size": 128,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "vocab_size": 1024,
    "max_position_embeddings": 64,
    "dtype": "bfloat16",
}
SMALLEST = ("--max-num-seqs", "1", "--max-num-batched-tokens", "64", "--moe-backend", "triton")
"""FlashInfer's experts, vLLM's own choice, take minutes to compile."""
NO_FILES = ("--load-format", "dummy", "--skip-tokenizer-init")


@pytest.fixture
def spark(tmp_path, monkeypatch):
    """The variables of a Spark whose driver takes the official wheel's PTX."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    monkeypatch.setenv("VLLM_USE_FLASHINFER_SAMPLER", "0")  # It takes minutes to compile.
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    with importlib.import_module("virtual_spark").virtual_spark("595") as variables:
        yield variables
    shutil.rmtree("vllm-env", ignore_errors=True)  # 10 GB, which a failed test would keep.


def test_serve_sets_up_and_answers_and_another_wheel_goes_beside(spark, archwright, request):
    Path("m").mkdir()
    Path("m/config.json").write_text(json.dumps(EXPERTS))
    port, lines = free_port(), []
    command = [*PROGRAM, "serve", "./m", "--yes", "--port", str(port), *SMALLEST, *NO_FILES]
    with subprocess.Popen(
        command, env=spark, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as server:
        (deadline := threading.Timer(1800, server.kill)).start()
        try:
            for line in server.stdout:
                lines.append(line)
                if "Ready at" in line:
                    break
            output = "".join(lines)
            assert f"Ready at http://127.0.0.1:{port}." in output, output[-8000:]
            question = {"prompt": [5, 6, 7], "max_tokens": 3, "ignore_eos": True}
            address = f"http://127.0.0.1:{port}/v1/completions"
            answer = requests.post(address, json=question, timeout=600)
        finally:
            server.terminate()
            rest = server.stdout.read()
            deadline.cancel()
    assert answer.ok, rest[-8000:]
    assert (answer.json()["usage"]["completion_tokens"], server.returncode) == (3, 0)
    for text in ("--gpu-memory-utilization 0.7", "--max-model-len auto", "In a rehearsal"):
        assert text in output
    assert "Graph capturing finished" in output

    second = request.getfixturevalue("wheel")
    beside = Path(archwright("install", second, "--json").json["venv"])
    assert beside == Path(f"vllm-env-{second.name.split('-')[1]}").absolute()
    assert archwright("environments", "--remove", "vllm-env").status == 0
    assert not Path("vllm-env").exists()
