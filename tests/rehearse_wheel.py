"""Takes gpt-oss and Qwen-VL, at their real sizes, through the wheel for one architecture.

The shapes are written here, so that no network is needed. Each verdict is recorded as evidence.
"""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from archwright.gpu.catalog import gpus_for
from archwright.gpu.target import choose_target
from archwright.recipe.catalog import find_recipe
from archwright.wheels.choose import WheelQuery, choose_wheel

UNQUANTIZED = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens"]
MODELS = {
    "gpt-oss-20b": {
        "architectures": ["GptOssForCausalLM"],
        "model_type": "gpt_oss",
        "dtype": "bfloat16",
        "num_hidden_layers": 24,
        "num_local_experts": 32,
        "num_experts_per_tok": 4,
        "hidden_size": 2880,
        "intermediate_size": 2880,
        "num_attention_heads": 64,
        "num_key_value_heads": 8,
        "head_dim": 64,
        "sliding_window": 128,
        "vocab_size": 201088,
        "max_position_embeddings": 131072,
        "quantization_config": {
            "quant_method": "mxfp4",
            "modules_to_not_convert": [*UNQUANTIZED, "lm_head"],
        },
    },
    "Qwen3-VL-8B": {
        "architectures": ["Qwen3VLForConditionalGeneration"],
        "model_type": "qwen3_vl",
        "tie_word_embeddings": False,
        "text_config": {
            "dtype": "bfloat16",
            "num_hidden_layers": 36,
            "hidden_size": 4096,
            "intermediate_size": 12288,
            "num_attention_heads": 32,
            "num_key_value_heads": 8,
            "head_dim": 128,
            "vocab_size": 151936,
            "max_position_embeddings": 262144,
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 5e6,
                "mrope_section": [24, 20, 20],
                "mrope_interleaved": True,
            },
        },
        "vision_config": {
            "depth": 27,
            "hidden_size": 1152,
            "intermediate_size": 4304,
            "num_heads": 16,
            "out_hidden_size": 4096,
            "patch_size": 16,
            "deepstack_visual_indexes": [8, 16, 24],
        },
    },
}


def main(arch, *options):
    file = find_recipe(arch)
    target = choose_target(arch=arch)
    wheel = [] if "--wheel" in options else ["--wheel", str(choose_wheel(WheelQuery(), target))]
    gpu = ["--gpu", gpus_for(file.recipe.target)[0].id]
    with tempfile.TemporaryDirectory() as scratch:

        def rehearse(name):
            folder = Path(scratch, name)
            folder.mkdir()
            (folder / "config.json").write_text(json.dumps(MODELS[name]))
            words = [sys.executable, "-m", "archwright", "rehearse", folder]
            return subprocess.call([*words, *gpu, *wheel, *options])

        with ThreadPoolExecutor(len(MODELS)) as pool:
            return int(any(list(pool.map(rehearse, MODELS))))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
