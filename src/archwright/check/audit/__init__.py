"""Judges whether binaries will load and run on a GPU, without the GPU and without running them."""

from archwright.check.audit.judge import audit
from archwright.check.audit.report import AuditReport

__all__ = ["AuditReport", "audit"]
