"""Measures a few settings on this GPU, and remembers the fastest whose answers agree."""
