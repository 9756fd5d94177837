"""Recipes in the layout of vLLM's `recipes/models`."""

import json

import yaml


def recipe(name, tools=None, reasoning=None, draft=None, gb10=(), **rest):
    features = {}
    if tools:
        features["tool_calling"] = {
            "args": ["--enable-auto-tool-choice", "--tool-call-parser", tools]
        }
    if reasoning:
        features["reasoning"] = {"args": ["--reasoning-parser", *reasoning.split()]}
    if draft:
        features["spec_decoding"] = {"args": ["--speculative-config", json.dumps(draft)]}
    overrides = {"dgx_spark_gb10": {"extra_args": list(gb10)}}
    variants = {
        "default": {"hardware_overrides": overrides},
        "fp8": {"model_id": f"q/{name[2:]}-8"},
    }
    model = {"model_id": name, "base_args": ["--trust-remote-code"]}
    return {"model": model, "features": features, "variants": variants, "guide": "Words."} | rest


def use_recipes(monkeypatch, folder, *recipes):
    (folder / "owner").mkdir(parents=True, exist_ok=True)
    for number, each in enumerate(recipes):
        (folder / f"owner/{number}.yaml").write_text(yaml.safe_dump(each))
    monkeypatch.setenv("ARCHWRIGHT_MODEL_RECIPES", str(folder))
