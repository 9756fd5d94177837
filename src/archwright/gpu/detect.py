"""This machine's GPUs and driver, as nvidia-smi reports them."""

import re
import shutil
from dataclasses import dataclass

from archwright.core import process
from archwright.core.errors import ArchwrightError
from archwright.gpu.catalog import gpu_with
from archwright.gpu.facts import Capability, Gpu, gpu_named

QUERY = "--query-gpu=index,name,compute_cap,driver_version,memory.total"
_ROW = re.compile(r"(\d+), *(.+), *(\d+)\.(\d), *(\d[\d.]*), *([^,]*)")


@dataclass(frozen=True)
class InstalledGpu:
    index: int
    name: str
    capability: Capability
    driver: str
    """In full, such as `580.95.05`."""
    memory_bytes: int | None
    """None where the GPU shares the CPU's memory, as GB10 and Thor do."""

    @property
    def gpu(self) -> Gpu:
        known = gpu_named(self.name)
        if known and known.capability == self.capability:
            return known
        return gpu_with(self.capability).model_copy(update={"name": self.name})


def parse_gpus(output: str) -> list[InstalledGpu]:
    """Read nvidia-smi's CSV answer to `QUERY`, passing over warnings and headers."""
    found = []
    for line in output.splitlines():
        if row := _ROW.fullmatch(line.strip()):
            mebibytes = re.match(r"\d+", row[6])
            memory = int(mebibytes[0]) << 20 if mebibytes else None
            capability = (int(row[3]), int(row[4]))
            found.append(InstalledGpu(int(row[1]), row[2].strip(), capability, row[5], memory))
    return found


def detect_gpus() -> list[InstalledGpu]:
    """Empty when there is no GPU, or no driver that answers."""
    program = shutil.which("nvidia-smi")
    if not program:
        return []
    try:
        answer = process.run([program, QUERY, "--format=csv,noheader,nounits"], timeout=30)
    except ArchwrightError:
        return []
    return parse_gpus(answer.output)
