"""The common result of every check."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Literal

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


def passes(findings: Iterable[Finding]) -> bool:
    """Whether none of the findings is an error."""
    return all(finding.severity != "error" for finding in findings)
