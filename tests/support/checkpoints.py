"""Checkpoints of a small Qwen3, as tables of tensors and as safetensors files."""

import json
import math
import struct

BYTES = {"BF16": 2, "F32": 4, "U8": 1, "F8_E4M3": 1, "I64": 8, "I32": 4}
DENSE = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "vocab_size": 32768,
    "max_position_embeddings": 512,
    "tie_word_embeddings": False,
    "dtype": "bfloat16",
}
NVFP4_MOE = DENSE | {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "num_experts": 8,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 256,
    "quantization_config": {
        "quant_method": "modelopt",
        "quant_algo": "NVFP4",
        "group_size": 16,
        "ignore": ["lm_head", "*self_attn*", "*mlp.gate"],
    },
}


def tensors_of(config):
    """Each tensor's type and shape, and for a scalar its value."""
    hidden, head = config["hidden_size"], config["head_dim"]
    queries, keys = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    shapes = {"model.embed_tokens": [config["vocab_size"], hidden], "model.norm": [hidden]}
    if not config["tie_word_embeddings"]:
        shapes["lm_head"] = [config["vocab_size"], hidden]
    for number in range(config["num_hidden_layers"]):
        layer = {
            "input_layernorm": [hidden],
            "post_attention_layernorm": [hidden],
            "self_attn.q_norm": [head],
            "self_attn.k_norm": [head],
            "self_attn.q_proj": [queries, hidden],
            "self_attn.k_proj": [keys, hidden],
            "self_attn.v_proj": [keys, hidden],
            "self_attn.o_proj": [hidden, queries],
        }
        blocks, width = ["mlp"], config["intermediate_size"]
        if count := config.get("num_experts"):
            layer["mlp.gate"], width = [count, hidden], config["moe_intermediate_size"]
            blocks = [f"mlp.experts.{expert}" for expert in range(count)]
        for block in blocks:
            layer[f"{block}.gate_proj"] = layer[f"{block}.up_proj"] = [width, hidden]
            layer[f"{block}.down_proj"] = [hidden, width]
        shapes |= {f"model.layers.{number}.{name}": shape for name, shape in layer.items()}
    tensors = {}
    for name, shape in shapes.items():
        packed = "quantization_config" in config and ".experts." in name
        tensors |= in_nvfp4(name, *shape) if packed else {f"{name}.weight": ("BF16", shape)}
    return tensors


def in_nvfp4(layer, rows, columns):
    return {
        f"{layer}.weight": ("U8", [rows, columns // 2]),
        f"{layer}.weight_scale": ("F8_E4M3", [rows, columns // 16]),
        f"{layer}.weight_scale_2": ("F32", [], 0.001),
        f"{layer}.input_scale": ("F32", [], 0.01),
    }


def pieces(tensors, by_type=True):
    """A file's size, and its bytes that are not zero by their offsets.

    The safetensors library puts wider types first, and other writers keep the given order.
    """
    names = sorted(tensors, key=lambda n: (-BYTES[tensors[n][0]], n)) if by_type else tensors
    entries, values, end = {}, {}, 0
    for name in names:
        dtype, shape, *value = tensors[name]
        start, end = end, end + math.prod(shape) * BYTES[dtype]
        entries[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
        if value:
            values[start] = struct.pack("<f", *value) * math.prod(shape)
    header = json.dumps({"__metadata__": {"format": "pt"}, **entries}).encode()
    header = struct.pack("<Q", len(header)) + header
    return len(header) + end, {0: header} | {len(header) + at: v for at, v in values.items()}


def file_of(tensors, by_type=True):
    size, parts = pieces(tensors, by_type)
    content = bytearray(size)
    for at, part in parts.items():
        content[at : at + len(part)] = part
    return bytes(content)


def repository(config, tensors, shards=1, by_type=True):
    """The files by their names."""
    if shards == 1:
        return {"config.json": config, "model.safetensors": file_of(tensors, by_type)}
    places = {
        name: f"model-{at * shards // len(tensors)}.safetensors" for at, name in enumerate(tensors)
    }
    files = {
        file: file_of({name: tensors[name] for name in places if places[name] == file}, by_type)
        for file in set(places.values())
    }
    return {"config.json": config, "model.safetensors.index.json": {"weight_map": places}, **files}
