"""Checks a machine and an installed environment, without changing either."""

from archwright.check.doctor.examination import TIME_LIMIT, examine
from archwright.check.doctor.report import Report, read_report
from archwright.environment.find import find_python

__all__ = ["TIME_LIMIT", "Report", "examine", "find_python", "read_report"]
