"""Time and memory of `archwright audit`, beside `unzip -t` on the same wheel.

python benchmarks/audit.py [WHEEL or REQUIREMENT] [--runs N]
"""

import argparse
import statistics
import sys

from archwright.core import process
from archwright.wheels.named import locate


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", nargs="?", default="vllm==0.35.0")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    wheel = locate(options.target, "aarch64")
    audit = [sys.executable, "-m", "archwright", "audit", wheel, "--gpu", "gb10", "--driver", "580"]
    commands: dict[str, process.Argv] = {"unzip -t": ["unzip", "-tq", wheel], "audit": audit}
    results: dict[str, list[process.Completed]] = {name: [] for name in commands}
    # In turns, so that other work on the machine weighs on both alike.
    for _ in range(options.runs):
        for name, command in commands.items():
            result = process.run(command, check=name != "audit")
            if name == "audit" and "Modules: " not in result.output:
                sys.exit(result.output)
            results[name].append(result)

    print(f"{wheel.name}, {wheel.stat().st_size / 1e6:.0f} MB; medians of {options.runs} runs")
    wall = {name: statistics.median(run.seconds for run in runs) for name, runs in results.items()}
    for name, runs in results.items():
        cpu = statistics.median(run.cpu_seconds for run in runs)
        print(f"{name:9} {wall[name]:6.1f} s wall {cpu:6.1f} s CPU")
    targets = {
        "ratio of wall times": (wall["audit"] / wall["unzip -t"], 2),
        "audit's peak memory in MB": (max(run.peak_bytes for run in results["audit"]) / 1e6, 300),
    }
    for name, (value, most) in targets.items():
        print(f"{name}: {value:.2f} (target: at most {most}) {'MISSED' if value > most else 'met'}")
    return int(any(value > most for value, most in targets.values()))


if __name__ == "__main__":
    sys.exit(main())
