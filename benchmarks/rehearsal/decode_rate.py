"""Compares predicted decode rates with those in decode_rates.toml, and fits GB10's constants.

    python benchmarks/rehearsal/decode_rate.py CONFIGURATIONS [PART_OF_A_NAME...]

CONFIGURATIONS is the folder `model_configs` of ai-dynamo/aiconfigurator. Each model is loaded on a
virtual GB10, and no further. A prediction outside its band exits with 1.
"""

import sys
import tempfile
from pathlib import Path

import tomllib
from configurations import write_model

from archwright.engine.model_files import find_model
from archwright.gpu.target import choose_target
from archwright.recipe.catalog import releases
from archwright.rehearse.find_engine import find_engine
from archwright.rehearse.rehearsal import rehearse
from archwright.rehearse.run import Case
from archwright.wheels.choose import WheelQuery

TABLE = tomllib.loads(Path(__file__).with_name("decode_rates.toml").read_text())


def load(row, configurations):
    target = choose_target("gb10", driver="595")
    engine = find_engine(target, WheelQuery(wheel=f"vllm=={releases()[0]}"))
    arguments = ("--kv-cache-dtype", "fp8", *row.get("arguments", "").split())
    with tempfile.TemporaryDirectory() as folder:
        write_model(row["model"], configurations, Path(folder))
        files, driver = find_model(folder), target.assumed_driver
        case = Case(engine, files, target.hardware, driver, arguments, load_only=True)
        return rehearse(case, tries=0)


def fit(points):
    """The GB/s and the milliseconds whose worst relative error is least, since a band is given."""

    def worst(pair):
        return max(abs(1 / (gb / pair[0] + pair[1] / 1e3) / rate - 1) for gb, rate in points)

    return min(
        ((speed, tenths / 10) for speed in range(150, 274) for tenths in range(80)), key=worst
    )


def main(configurations, *names):
    fitted, missed = [], False
    for row in TABLE["rows"]:
        if names and not any(name in row["model"] for name in names):
            continue
        result = load(row, Path(configurations))
        if not (rate := result.decode_tokens_per_second):
            print(f"{row['model']}: no prediction: {result.error} ({result.log})", flush=True)
            missed = True
            continue
        gb, band = result.bytes_per_token / 1e9, result.prediction
        fitted += [(gb, row["rate"])] * row.get("fitted", False)
        missed |= not band.low <= row["rate"] <= band.high
        print(
            f"{row['model']}: {gb:.3f} GB, predicted {rate}, measured {row['rate']}, "
            f"{rate / row['rate'] - 1:+.0%}{', fitted' * row.get('fitted', False)}; {band.reads}",
            flush=True,
        )
    if len(fitted) > 1:
        print("best fit: {:.0f} GB/s and {:.1f} ms".format(*fit(fitted)))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
