"""Runs at the start of every Python on the virtual GPU."""

import atexit

from . import compilers, device, engine, machine, reads, values

__all__ = ["compilers", "engine", "machine", "reads", "values"]

device.observe(True)
atexit.register(device.observe, False)
