"""Measures the figures of docs/benchmarks.md, each beside its baseline or target.

    python benchmarks/run.py [NAME ...] [--again] [--list]

A finished benchmark is kept, and shown instead of repeated, until the recipe's lock or patches
change or --again is given. Without names, all but the long ones run. The exit status is 1 if a
benchmark fails or misses a target.
"""

import argparse
import json
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

from builds import compile_time, isolation, machines, next_release, rebuilds
from builds.measuring import Figure, kept

from archwright.cli.output import show_event, show_table
from archwright.core import progress
from archwright.core.errors import ArchwrightError
from archwright.core.files import write_atomically


def script(name: str) -> list[Figure]:
    command = [sys.executable, Path(__file__).with_name(f"{name}.py")]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if "MISSED" not in done.stdout:
        done.check_returncode()
    lines = done.stdout.splitlines()
    return [Figure(line, met=False if "MISSED" in line else None) for line in lines]


def audit() -> list[Figure]:
    """`archwright audit` beside `unzip -t`, on the official wheel."""
    return script("audit")


def diagnose() -> list[Figure]:
    """`archwright diagnose` on logs of 100 MB."""
    return script("diagnose")


LONG = [
    compile_time.attention,
    compile_time.baseline,
    compile_time.full,
    compile_time.full_models,
    machines.two_machines,
    next_release.next_release,
]
FROM_RECORDS = [compile_time.cold, compile_time.models, compile_time.schedule]
"""These take no time, and follow what the others have measured, so they are never kept."""
OTHERS = [rebuilds.rebuilds, isolation.memory_cap, isolation.offline, machines.sharing]
ALL = {
    benchmark.__name__.replace("_", "-"): benchmark
    for benchmark in (*LONG, *FROM_RECORDS, *OTHERS, audit, diagnose)
}


def figures_of(name: str, again: bool) -> list[Figure]:
    record = kept(f"{name}.json")
    if record.is_file() and not again and ALL[name] not in FROM_RECORDS:
        print("(kept from an earlier run)")
        return [Figure(**figure) for figure in json.loads(record.read_text())]
    figures = ALL[name]()
    write_atomically(record, json.dumps([asdict(figure) for figure in figures]))
    return figures


def show(figures: list[Figure]) -> None:
    if not any(figure.value for figure in figures):
        print(*(figure.name for figure in figures), sep="\n")
        return
    verdicts = {True: "met", False: "MISSED", None: ""}
    rows = ((f.name, f.value, f.target, verdicts[f.met], f.origin) for f in figures)
    show_table(("Figure", "Value", "Target", "", "From"), rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--again", action="store_true", help="measure what was kept, too")
    parser.add_argument("--list", action="store_true", help="name the benchmarks")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in ALL]:
        parser.error(f"no benchmark {unknown[0]!r}; choose from {', '.join(ALL)}")
    if options.list:
        rows = ((name, "long" * (each in LONG), each.__doc__) for name, each in ALL.items())
        show_table(("Name", "", "What it measures"), rows)
        return 0
    status = 0
    for name in options.names or [name for name in ALL if ALL[name] not in LONG]:
        print(f"\n{name}: {ALL[name].__doc__}", flush=True)
        try:
            with progress.listening(show_event):
                figures = figures_of(name, options.again)
            show(figures)
            if any(figure.met is False for figure in figures):
                status = 1
        except (ArchwrightError, subprocess.CalledProcessError) as error:
            print(f"{name} failed: {error}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
