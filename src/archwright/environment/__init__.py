"""Toolchain and run-time environments, made from a lock."""
