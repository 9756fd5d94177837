"""Runs at the start of every Python on the virtual GPU."""

import atexit

from . import compilers, device, engine, machine, values

__all__ = ["compilers", "engine", "machine", "values"]

device.observe(True)
atexit.register(device.observe, False)
