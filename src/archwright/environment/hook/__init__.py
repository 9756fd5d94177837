"""Copied into every environment as `_archwright`. It imports nothing of archwright."""
