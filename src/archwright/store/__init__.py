"""Verified downloads, the cache, and evidence of what was proven of each wheel."""
