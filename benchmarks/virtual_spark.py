"""Runs `archwright serve` on a virtual GB10, up to a real server that answers with nonsense.

    python benchmarks/virtual_spark.py DRIVER MODEL [arguments of `archwright serve`]

Detection is told of a GB10, and the command that `serve` ends with is put on the virtual
GPU. With ARCHWRIGHT_CACHE set to an empty folder, this is a first start on a bare machine.
"""

import subprocess
import sys
from unittest import mock

from archwright.cli.main import invoke
from archwright.gpu.catalog import find_driver
from archwright.rehearse import engine_in, find_hardware, virtual_gpu


def main(driver: str, *arguments: str) -> int:
    spark = {"index": 0, "name": "NVIDIA GB10", "capability": [12, 1], "memory": None}
    answer = {"driver": f"{int(driver)}.0", "nvml": [spark | {"uuid": "GPU-0", "parts": []}]}
    with (
        mock.patch("archwright.gpu.detect._ask_driver", return_value=answer),
        mock.patch("os.execve") as execve,
    ):
        status = invoke(["serve", *arguments])
    if not execve.called:
        return status
    vllm, words, variables = execve.call_args.args
    with virtual_gpu(engine_in(vllm.parents[1]), find_hardware("gb10"), find_driver(driver)) as gpu:
        # Unlike a rehearsal, this start may download the weights.
        hub = {"HF_HUB_OFFLINE": variables.get("HF_HUB_OFFLINE", "0")}
        return subprocess.call(words, env=variables | gpu.variables | hub)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
