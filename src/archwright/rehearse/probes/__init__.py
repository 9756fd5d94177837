"""Runs in the engine's Python on the virtual GPU. See `environment.probes` for the rules."""
