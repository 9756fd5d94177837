"""This machine's GPUs and driver, as NVML and CUDA's driver library report them."""

import json
import os
import re
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from archwright.core import process
from archwright.gpu.catalog import driver_for_cuda, find_driver, gpu_with
from archwright.gpu.facts import Capability, Driver, Gpu, Version, facts, gpu_named


@dataclass(frozen=True)
class InstalledGpu:
    index: int
    """Its number in nvidia-smi, which CUDA uses only with CUDA_DEVICE_ORDER=PCI_BUS_ID."""
    name: str
    capability: Capability
    driver: str
    """The kernel's driver in full, such as `580.95.05`."""
    memory_bytes: int | None
    """None where the GPU shares the CPU's memory, as GB10 and Thor do."""
    cuda: Version | None = None
    """The CUDA release of the driver library that programs load, if it answered."""
    uuid: str = ""

    @property
    def loaded_driver(self) -> Driver:
        """What programs get: a newer driver than the kernel's, with forward compatibility."""
        driver = find_driver(self.driver)
        return _driver_with(self.cuda) if self.cuda and self.cuda > driver.cuda else driver

    @property
    def gpu(self) -> Gpu:
        known = gpu_named(self.name)
        if known and known.capability == self.capability:
            return known
        return gpu_with(self.capability).model_copy(update={"name": self.name})


def _driver_with(cuda: Version) -> Driver:
    newer = facts().drivers[-1].model_copy(update={"cuda": cuda, "known": False})
    return driver_for_cuda(cuda) or newer


def all_installed_gpus() -> list[InstalledGpu]:
    """Every GPU in nvidia-smi's order, even those that CUDA_VISIBLE_DEVICES hides."""
    return _installed(_ask_driver())


def detect_gpus() -> list[InstalledGpu]:
    """The GPUs that a CUDA program started here would see, in its order. vLLM uses the first.

    The list is empty when there is no GPU, no driver answers, or CUDA_VISIBLE_DEVICES hides all.
    """
    answer = _ask_driver()
    places = {device["uuid"]: device["index"] for device in answer.get("devices", ())}
    gpus = sorted(_installed(answer), key=lambda gpu: places.get(gpu.uuid, len(places)))
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return gpus
    parts = {gpu["uuid"]: gpu["parts"] for gpu in answer.get("nvml", ())}
    instances = [
        replace(gpu, uuid=part["uuid"], memory_bytes=part["memory"])
        for gpu in gpus
        for part in parts.get(gpu.uuid, ())
    ]
    visible: list[InstalledGpu] = []
    for word in map(str.strip, chosen.split(",")):
        if number := re.match(r"\+?([0-9]{1,9})", word):
            named = gpus[int(number[1]) :][:1]
        else:
            named = [gpu for gpu in gpus + instances if _has_prefix(gpu.uuid, word)]
        if len(named) != 1:
            break  # CUDA keeps the entries before the first invalid one.
        if named[0] in visible:
            return []  # CUDA does not start when a GPU is named twice.
        visible += named
    return visible


def _has_prefix(uuid: str, word: str) -> bool:
    return len(word) > 4 and uuid[:4] == word[:4] and uuid.lower().startswith(word.lower())


def _installed(answer: dict[str, Any]) -> list[InstalledGpu]:
    cuda = (number // 1000, number % 1000 // 10) if (number := answer.get("cuda")) else None
    devices = answer.get("devices", ())
    integrated = {device["uuid"] for device in devices if device["memory"] is None}
    driver = answer.get("driver") or (str(_driver_with(cuda).branch) if cuda else "")
    return [
        InstalledGpu(
            gpu["index"],
            gpu["name"],
            tuple(gpu["capability"]),
            driver,
            None if gpu["uuid"] in integrated else gpu["memory"],
            cuda,
            gpu["uuid"],
        )
        for gpu in answer.get("nvml") or devices
    ]


def _ask_driver() -> dict[str, Any]:
    """The user's variables decide which libraries are loaded, and CUDA's order."""
    variables = {name: os.environ[name] for name in os.environ.keys() - {"CUDA_VISIBLE_DEVICES"}}
    program = [sys.executable, "-E", str(Path(__file__).with_name("ask_driver.py"))]
    answer: dict[str, Any] = {}
    for line in process.run(program, env=variables, timeout=30, check=False).output.splitlines():
        if line.startswith('{"answer": '):
            answer |= json.loads(line)["answer"]
    return answer
