"""Rewrites PTX for compute capability 12.x so that a Hopper GPU computes the same numbers."""
