"""Runs in the engine's Python on a real GPU. See `environment.probes` for the rules."""
