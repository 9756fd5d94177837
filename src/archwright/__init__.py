"""Locked, native, checked builds of vLLM for new NVIDIA GPUs."""

from importlib.metadata import version

__version__ = version("archwright")
