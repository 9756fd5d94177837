"""Runs in every Python of a lowered environment."""
