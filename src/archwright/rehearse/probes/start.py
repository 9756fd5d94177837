"""Runs at the start of every Python on the virtual GPU."""

import atexit
import gc

# checkpoint.py's loader must be wrapped by that of values.py, so it comes first.
from . import checkpoint, compilers, device, engine, layers, machine, reads, values

__all__ = ["checkpoint", "compilers", "engine", "layers", "machine", "reads", "values"]

# Importing and compiling make millions of objects that live on, which the collector rescans.
gc.set_threshold(50_000, 20, 20)
device.observe(True)
atexit.register(device.observe, False)
