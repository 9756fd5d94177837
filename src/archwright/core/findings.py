"""The common result of every check."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from archwright.core.errors import ArchwrightError

Severity = Literal["error", "warning", "unchecked", "info"]
"""`unchecked` is something that could not be judged: it is never reported as passed."""


@dataclass(frozen=True)
class Finding:
    code: str
    """A stable name in kebab case, such as `ptx-refused`."""
    severity: Severity
    message: str
    fix: str | None = None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


class FindingsError(ArchwrightError):
    """The plan or the audit found errors."""

    def __init__(self, message: str, findings: list[Finding], log: Path) -> None:
        super().__init__(message, log=log)
        self.findings = findings


def passes(findings: Iterable[Finding]) -> bool:
    """Whether none of the findings is an error."""
    return all(finding.severity != "error" for finding in findings)
