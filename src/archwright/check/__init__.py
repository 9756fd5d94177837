"""Audit, doctor and diagnose: each returns findings."""
