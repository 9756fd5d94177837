"""Predicts the decode rate on GB10 with `serve`'s settings, and with what --fast quantises.

    python benchmarks/rehearsal/fast_rate.py MODEL...

Each model is loaded twice on a virtual GB10, and no further.
"""

import sys
from pathlib import Path

from archwright.engine.arguments import engine_arguments
from archwright.engine.request import read_request
from archwright.engine.settings import choose_settings
from archwright.engine.speed_rules import speed_rules
from archwright.engine.speedups import Speedups
from archwright.gpu.target import choose_target
from archwright.rehearse.fast import proposal_for, quantizations_for
from archwright.rehearse.find_engine import find_engine
from archwright.rehearse.rehearsal import rehearse
from archwright.rehearse.run import Case
from archwright.wheels.choose import WheelQuery

RELEASE = "0.35.0"


def compare(model):
    target, request = choose_target("gb10", driver="595"), read_request([model])
    engine = find_engine(target, WheelQuery(wheel=f"vllm=={RELEASE}"))

    def load(proposals):
        settings = choose_settings(request, RELEASE, target, proposals=proposals)
        arguments, driver = engine_arguments(settings.arguments), target.assumed_driver
        case = Case(engine, request.files, target.hardware, driver, arguments, load_only=True)
        result = rehearse(case, tries=0)
        found = f"{result.bytes_per_token} bytes, {result.decode_tokens_per_second} tokens/s"
        found = found if result.bytes_per_token else f"{result.error} ({result.log})"
        print(Path(model).name, found, *(each.reason for each in proposals), flush=True)
        return settings, result

    settings, default = load([])
    speedups = Speedups(settings, speed_rules(RELEASE), target.gpu)
    ways = [proposal_for(way, settings) for way in quantizations_for(default, speedups)]
    load([*ways[:1], *(each.ways[0] for each in speedups.for_fast(has_draft=True))])


if __name__ == "__main__":
    for name in sys.argv[1:]:
        compare(name)
