"""Runs in the Python of the engine, beside a real server."""
