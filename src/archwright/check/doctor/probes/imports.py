"""Takes the steps named as arguments, and announces each, so that a crash can be placed."""

import faulthandler
import importlib
import sys


def run_kernel() -> None:
    torch = importlib.import_module("torch")
    total = (torch.ones(4, device="cuda") * 2).sum().item()
    if total != 8:
        raise RuntimeError(f"the GPU gave {total} for the sum of four twos")


if __name__ == "__main__":
    faulthandler.enable()
    del sys.path[0]
    for step in sys.argv[1:]:
        sys.stdout.write(f"\narchwright step: {step}\n")
        sys.stdout.flush()
        if step == "kernel":
            run_kernel()
        elif step.endswith(".so"):
            importlib.import_module("torch").ops.load_library(step)
        else:
            importlib.import_module(step)
