"""Runs at the start of every Python on the virtual GPU."""

import atexit
import gc

from . import compilers, device, engine, layers, machine, reads, values

__all__ = ["compilers", "engine", "layers", "machine", "reads", "values"]

# Importing and compiling make millions of objects that live on, which the collector rescans.
gc.set_threshold(50_000, 20, 20)
device.observe(True)
atexit.register(device.observe, False)
