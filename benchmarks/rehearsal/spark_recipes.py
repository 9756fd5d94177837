"""Rehearses each variant that vLLM's own recipes give for a DGX Spark, with its flags and draft.

    python benchmarks/rehearsal/spark_recipes.py CONFIGURATIONS [PART_OF_A_NAME...]

CONFIGURATIONS is a folder such as `model_configs` of ai-dynamo/aiconfigurator. Models are cut to
a few layers. It prints the rows of the manual's table, and exits with 1 if a verdict is `unknown`.
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import yaml
from configurations import fit_draft, write_model

from archwright.engine.arguments import split_options
from archwright.recipe.catalog import find_recipe, releases
from archwright.store import downloads

SPARK, SPARK_GB = "dgx_spark_gb10", 120
LAYERS = {"gemma": 6, "nemotron": 9, "muse": 8}
"""Enough for each kind of layer to occur. Four are enough for the other models."""
ON = ("--gpu", "gb10", "--driver", "595", "--wheel", f"vllm=={releases()[0]}")


def recipes():
    with tarfile.open(downloads.fetch(find_recipe("12.1a").lock().sdist), "r|gz") as sdist:
        for member in sdist:
            if "/recipes/models/" in member.name and member.name.endswith(".yaml"):
                text = sdist.extractfile(member).read()
                if SPARK.encode() in text:
                    yield yaml.safe_load(text)


def on_spark(table):
    return (table.get("hardware_overrides") or {}).get(SPARK, {})


def variants(recipe):
    """Those that name the Spark; if none does, those that fit in its memory."""
    every = recipe["variants"]
    named = {
        k: v for k, v in every.items() if on_spark(v) or SPARK in v.get("supported_hardware", ())
    }
    return named or {k: v for k, v in every.items() if v.get("vram_minimum_gb", 0) <= SPARK_GB}


def drafts(recipe, name):
    """The arguments of each draft for the variant, the recipe's favourite first."""
    feature = recipe.get("features", {}).get("spec_decoding", {})
    own = recipe["variants"][name].get("default_modes", {}).get("spec_decoding")
    modes = feature.get("modes", {"": feature})
    for key in sorted(modes, key=lambda key: key != (own or feature.get("default_mode"))):
        if name in modes[key].get("variants", [name]) and "args" in modes[key]:
            yield on_spark(modes[key]).get("args") or modes[key]["args"]


def with_draft(recipe, name, collected, scratch, layers):
    """The first draft whose configuration is at hand, and what to call it."""
    for words in drafts(recipe, name):
        if "--speculative-config" not in words:
            return words, "its head"
        at = words.index("--speculative-config") + 1
        table = json.loads(words[at])
        label = f"{table.get('method', 'a draft')} {table['num_speculative_tokens']}"
        if draft := table.get("model"):
            if not write_model(draft, collected, folder := scratch / draft):
                continue
            fit_draft(folder, layers)
            table["model"] = str(folder)
        if "B12X" in table.get("attention_backend", ""):
            del table["attention_backend"]  # A fork's.
        return [*words[:at], json.dumps(table), *words[at + 1 :]], label
    return [], "none"


def rehearse(folder, words, variables):
    # The folders hold no code to trust.
    kept = (each for each in split_options(words) if each.name != "trust-remote-code")
    command = [sys.executable, "-m", "archwright", "rehearse", folder, *ON, "--json", "--"]
    command += [word for each in kept for word in each.words]
    done = subprocess.run(command, env=os.environ | variables, stdout=subprocess.PIPE)
    return json.loads(done.stdout)


def row(recipe, name, variant, collected, scratch):
    model, spark = variant.get("model_id") or recipe["model"]["model_id"], on_spark(variant)
    layers = next((count for part, count in LAYERS.items() if part in model.lower()), 4)
    if not write_model(model, collected, scratch / model, layers):
        return model, "", "no configuration", ""
    fit_draft(scratch / model, layers)
    draft, label = with_draft(recipe, name, collected, scratch, layers)
    words = [*(recipe["model"].get("base_args") or ()), *variant.get("extra_args", ())]
    variables = variant.get("extra_env", {})
    if "b12x" in spark.get("docker_image", ""):
        # Those flags are for a fork. Stock vLLM gets the others, on the recipe's two Sparks.
        spark = {"extra_args": ["--max-num-seqs", "8", "--tensor-parallel-size", "2"]}
    words += [*spark.get("extra_args", ()), *draft]
    report = rehearse(scratch / model, words, variables | spark.get("extra_env", {}))
    cure = report.get("works_with")
    detail = report.get("error") or "; ".join(map(" ".join, report["backends"].items()))
    detail += f" Passes with `{' '.join(cure)}`" if cure else ""
    return model, label, report.get("verdict", "refused"), detail


def main(collected, *names):
    verdicts = []
    for recipe in recipes():
        for name, variant in variants(recipe).items():
            model = variant.get("model_id") or recipe["model"]["model_id"]
            if not names or any(part in model for part in names):
                with tempfile.TemporaryDirectory() as scratch:
                    cells = row(recipe, name, variant, Path(collected), Path(scratch))
                verdicts.append(cells[2])
                print(f"| {' | '.join(cells)} |", flush=True)
    return int("unknown" in verdicts)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
