"""Where lowering and the checks tell each other whose code a kernel is."""

KERNELS_VARIABLE = "ARCHWRIGHT_LOWERED_KERNELS"
"""Names a file with the mangled name of each lowered kernel."""
HOPPER_KERNELS = "hopper.json"
"""Lies beside a check's request, and lists the kernels that ran as Hopper's own code."""
