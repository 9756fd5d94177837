"""The result of a smoke test: its file formats, and how several runs of one wheel add up."""

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import junitparser as junit

from archwright.core.errors import InputError
from archwright.core.files import read_text
from archwright.core.models import Model, parse_json, validate
from archwright.lowering.modules import ModuleRecord
from archwright.store import evidence
from archwright.store.pins import Sha256

Status = Literal["passed", "failed", "skipped", "unselected", "inapplicable"]
"""`skipped` was asked for but could not start. `inapplicable` is for other GPUs."""

REAL_WEIGHTS = "serve/real-weights"

_OUR_FILE = re.compile(rb'"ok": \w+,\s+"complete": |<testsuite name="archwright smoke ')
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


class Explanation(Model):
    cause: str
    fix: str | None = None


class Outcome(Model):
    name: str
    """The level, a slash, and the check: `kernels/norm`."""
    status: Status
    summary: str = ""
    seconds: float = 0
    diagnosis: Explanation | None = None
    log: str | None = None
    """For a failure, on the machine that ran it."""
    hopper_kernels: tuple[str, ...] | None = None
    """In a computed check, the kernels that ran as Hopper's own code."""

    @property
    def ran(self) -> bool:
        return self.status in ("passed", "failed")


class Computed(Model):
    """Marks a report whose GPU was shown as another, and ran lowered kernels."""

    gpu: str
    host_code: str
    """The wheel whose host code launched them."""
    modules: tuple[ModuleRecord, ...]


class SmokeReport(Model):
    format: int = 1
    recipe: str
    gpu: str
    capability: str
    driver: str
    wheel: str | None = None
    wheel_sha256: Sha256 | None = None
    versions: dict[str, str]
    seconds: float
    runs: int = 1
    computed: Computed | None = None
    checks: tuple[Outcome, ...]

    def count(self, *statuses: Status) -> int:
        return sum(check.status in statuses for check in self.checks)

    @property
    def ok(self) -> bool:
        """Something ran, and everything that was asked for passed."""
        return bool(self.count("passed")) and not self.count("failed", "skipped")

    @property
    def all_passed(self) -> bool:
        return self.ok and not self.count("unselected")

    @property
    def complete(self) -> bool:
        """Every check for this GPU ran on it, and passed."""
        return self.all_passed and not self.computed

    @property
    def tally(self) -> str:
        statuses: list[Status] = ["passed", "failed", "skipped", "unselected", "inapplicable"]
        return ", ".join(f"{n} {status}" for status in statuses if (n := self.count(status)))

    def to_json(self) -> dict[str, Any]:
        fields = self.model_dump(mode="json", exclude_none=True)
        return {"ok": self.ok, "complete": self.complete, **fields}

    def to_junit(self) -> bytes:
        suite = junit.TestSuite(_clean(f"archwright smoke {self.recipe}"))
        facts = self.model_dump(
            include={"gpu", "driver", "wheel", "wheel_sha256"}, exclude_none=True
        )
        if self.computed:
            facts |= {"computed_as": self.computed.gpu, "host_code": self.computed.host_code}
        for name, value in {**facts, **self.versions}.items():
            suite.add_property(_clean(name), _clean(value))
        suite.add_testcases([_test_case(check) for check in self.checks])
        suite.time = self.seconds
        document, stream = junit.JUnitXml(), io.BytesIO()
        document.add_testsuite(suite)
        document.write(stream)
        return stream.getvalue() + b"\n"


def _test_case(check: Outcome) -> junit.TestCase:
    level, _, name = _clean(check.name).partition("/")
    case, summary = junit.TestCase(name, level, check.seconds), _clean(check.summary)
    if check.status == "passed":
        case.system_out = summary
    elif check.status == "failed":
        failure = junit.Failure(summary)
        if found := check.diagnosis:
            failure.text = _clean("\nfix: ".join(filter(None, (found.cause, found.fix))))
        case.result = [failure]
    else:
        case.result = [junit.Skipped(f"{check.status}: {summary}")]
    return case


def _clean(text: str) -> str:
    return _NOT_XML.sub("\ufffd", text)


def read_report(path: Path) -> SmokeReport:
    """`ok` and `complete` are worked out again from the checks."""
    data = parse_json(read_text(path), path)
    if isinstance(data, dict):
        data = {key: value for key, value in data.items() if key not in ("ok", "complete")}
    return validate(SmokeReport, data, path)


def is_report(path: Path) -> bool:
    """Whether the file is one that `--report` or `--junit` wrote."""
    with path.open("rb") as stream:
        return bool(_OUR_FILE.search(stream.read(200)))


def gather(reports: Sequence[SmokeReport]) -> SmokeReport:
    """One report from runs of one wheel on one kind of GPU; the last run of each check stands."""
    first = reports[0]
    if not all(report.wheel_sha256 for report in reports):
        raise InputError(
            "a report does not say which wheel it tested",
            fix="With --python, also give --wheel, the file that was installed there.",
        )
    if any(report.computed != first.computed for report in reports):
        raise InputError("the reports were not all computed alike, with the same --as and kernels")
    for field in ("wheel_sha256", "recipe", "gpu", "capability", "driver", "versions"):
        values = [getattr(report, field) for report in reports]
        if others := [value for value in values if value != values[0]]:
            raise InputError(f"the reports differ in {field}: {values[0]} and {others[0]}")
    checks: dict[str, Outcome] = {}
    for check in (check for report in reports for check in report.checks):
        if check.ran or check.name not in checks:
            checks[check.name] = check
    totals = {
        "seconds": round(sum(report.seconds for report in reports), 1),
        "runs": sum(report.runs for report in reports),
    }
    return first.model_copy(update={"checks": tuple(checks.values()), **totals})


def record(report: SmokeReport) -> bool:
    """Keep a failure or a complete pass as evidence for the wheel; a partial pass is neither.

    Real weights alone do not count against a wheel: a wrong name or a download can fail them.
    """
    failed = {check.name for check in report.checks if check.status == "failed"} - {REAL_WEIGHTS}
    if not report.wheel_sha256 or not (report.all_passed or failed):
        return False
    on, detail = f"{report.gpu}, driver {report.driver}", f"smoke: {report.tally}"
    proof = evidence.Proof(stage="run", ok=report.all_passed, on=on, detail=detail)
    if computed := report.computed:
        on, detail = f"{report.gpu} as {computed.gpu}", f"{detail}. Host code: {computed.host_code}"
        proof = evidence.Proof(stage="computed", ok=report.all_passed, on=on, detail=detail)
    evidence.record(report.wheel_sha256, proof)
    return True
