"""Runs a command on a virtual DGX Spark: a virtual GB10, and a Spark's memory.

    python benchmarks/virtual_spark.py 595 archwright serve MODEL --yes
    python benchmarks/virtual_spark.py 580 bash

The first argument is the driver. archwright detects the GPU as it would a real one, and `serve`
reaches a real server that answers with nonsense. Every Python is told of the Spark's memory, so
give a build its `--memory`.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from archwright.cli.output import show_event
from archwright.core import progress
from archwright.core.machine import host_cpu
from archwright.environment.hook.memory import RESERVE_VARIABLE
from archwright.gpu.catalog import find_driver
from archwright.recipe.catalog import releases
from archwright.rehearse import engine_from_wheel, find_hardware, virtual_gpu
from archwright.wheels.named import official_wheel

# archwright would take the engine's other variables for the user's, and rehearse with them.
FOR_EVERY_PROGRAM = ("ARCHWRIGHT_", "LD_LIBRARY_PATH", "PYTHONPATH")
START = """\
import os, sys
if os.path.exists(os.path.join(sys.prefix, "archwright-runtime.json")):
    os.environ.update({variables!r})
"""


@contextmanager
def virtual_spark(driver: str) -> Iterator[dict[str, str]]:
    """The variables that put a command on it. The official wheel supplies CUDA's headers."""
    engine = engine_from_wheel(official_wheel(releases()[0], host_cpu()))
    with virtual_gpu(engine, find_hardware("gb10"), find_driver(driver)) as gpu:
        common = {k: v for k, v in gpu.variables.items() if k.startswith(FOR_EVERY_PROGRAM)}
        # Unlike a rehearsal, this engine reads the user's weights.
        own = gpu.variables.keys() - {*common, "HF_HUB_OFFLINE"}
        weights = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "huggingface")
        start = gpu.code / "sitecustomize.py"
        for_engine = {name: gpu.variables[name] for name in own if name not in os.environ}
        start.write_text(START.format(variables=for_engine) + start.read_text())
        # The guard would watch the real machine's memory.
        yield {RESERVE_VARIABLE: "0", "HF_HOME": str(weights), **os.environ, **common}


def main(driver: str, *command: str) -> int:
    with (
        progress.listening(show_event),
        virtual_spark(driver) as variables,
        subprocess.Popen(command, env=variables) as child,
    ):
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The terminal sends it to the command too.
        signal.signal(signal.SIGTERM, lambda *_: child.terminate())
        return child.wait()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
