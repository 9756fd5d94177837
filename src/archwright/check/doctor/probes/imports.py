"""Imports modules, loads libraries and runs a kernel, one step at a time."""

from __future__ import annotations

import importlib

from ....environment.probes.channel import StepBegun, report


def run_kernel() -> None:
    torch = importlib.import_module("torch")
    total = (torch.ones(4, device="cuda") * 2).sum().item()
    if total != 8:
        raise RuntimeError(f"the GPU gave {total} for the sum of four twos")


def take_steps(steps: list[str]) -> None:
    for step in steps:
        report(StepBegun(step))
        if step == "kernel":
            run_kernel()
        elif step.endswith(".so"):
            importlib.import_module("torch").ops.load_library(step)
        else:
            importlib.import_module(step)
