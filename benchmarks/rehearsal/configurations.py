"""Writes a model's folder from collected configurations, named OWNER--NAME_config.json."""

import json
from pathlib import Path

import tomllib

TABLE = tomllib.loads(Path(__file__).with_name("configurations.toml").read_text())
_FOR_EACH_LAYER = (
    "layer_types",
    "layers_block_type",
    "hybrid_override_pattern",
    "mlp_layer_types",
    "layer_rope_theta",
)
_READ_BY_A_DRAFT = (
    "target_layer_ids",
    "dspark_target_layer_ids",
    "eagle_aux_hidden_state_layer_ids",
)


def write_model(name, collected, folder, layers=None):
    """False if the configuration is not at hand. With `layers`, only the first so many stay."""
    own = (collected / _file(name)).exists()
    row = {} if own else TABLE["models"].get(name, {})
    if not (file := collected / _file(row.get("like", name))).exists():
        return False
    folder.mkdir(parents=True, exist_ok=True)
    config = json.loads(file.read_text())
    text = config.get("text_config", config)
    if row:
        config.pop("quantization_config", None)
        text |= row.get("sizes", {})
    elif (extra := collected / _file(name, "hf_quant_config")).exists():
        table = json.loads(extra.read_text())
        if "producer" not in table:  # A trimmed copy, which vLLM would take for no quantization.
            table["producer"] = {"name": "modelopt"}
            table["quantization"] |= {"group_size": 16, "exclude_modules": ["lm_head", "mtp*"]}
        (folder / "hf_quant_config.json").write_text(json.dumps(table))
    if (sampling := collected / _file(name, "generation_config")).exists():
        (folder / "generation_config.json").write_text(sampling.read_text())
    if quantization := row.get("quantization"):
        config["quantization_config"] = TABLE["quantizations"][quantization]
    if whole := text.get("num_hidden_layers"):  # Some drafts give it elsewhere.
        _cut(text, min(layers or whole, whole))
    if vision := config.get("vision_config"):
        if "sizes" in row:
            vision["out_hidden_size"] = text["hidden_size"]
        if layers and "depth" in vision:
            vision["depth"] = 2
        elif layers and "num_hidden_layers" in vision:
            _cut(vision, 4)
    (folder / "config.json").write_text(json.dumps(config))
    return True


def fit_draft(folder, layers):
    """Make a draft read the last layers of a model that was cut to `layers`."""
    config = json.loads((file := folder / "config.json").read_text())
    for key in set(_READ_BY_A_DRAFT) & set(config):
        config[key] = list(range(layers - len(config[key]), layers))
    file.write_text(json.dumps(config))


def _file(name, kind="config"):
    return f"{name.replace('/', '--')}_{kind}.json"


def _cut(text, layers):
    if ratios := text.get("compress_ratios"):  # The draft head's follow those of the model.
        text["compress_ratios"] = ratios[:layers] + ratios[text["num_hidden_layers"] :]
    text |= {key: text[key][:layers] for key in _FOR_EACH_LAYER if key in text}
    text["num_hidden_layers"] = layers
