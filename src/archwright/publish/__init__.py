"""Wheel indexes, container images and their attestations."""
