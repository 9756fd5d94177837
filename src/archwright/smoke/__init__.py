"""Proves an installed engine on the GPU in this machine."""
