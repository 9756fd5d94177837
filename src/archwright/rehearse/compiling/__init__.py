"""Compiles FlashInfer's modules for an engine of either CPU, within one budget of memory and jobs.

FlashInfer, run in the environment itself, says what to compile. Our scheduler runs the commands.
"""

from archwright.rehearse.compiling.generated import compile_generated

__all__ = ["compile_generated"]
