"""Runs in the examined environment's Python. See `environment.probes` for the rules."""
