"""Shows an audit's report."""

from dataclasses import replace

from archwright.binary.placement import STATES
from archwright.check.audit import AuditReport
from archwright.check.audit.report import Counts, FamilyStatus
from archwright.cli.output import say, show_findings, show_table
from archwright.core.text import counted, listed

_FAMILY_WORDS: dict[FamilyStatus, str] = {
    "native": "ok",
    "jit": "compiled by the driver",
    "refused": "REFUSED by the driver",
    "absent": "NO CODE for this GPU",
    "missing": "NOT COMPILED",
    "traps": "ONLY TRAPS",
    "left-out": "left out on purpose",
    "unused": "not used on this GPU",
    "unchecked": "not known",
}


def _plain(text: str) -> str:
    """Names come from the target, and must not steer the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _cells(counts: Counts) -> list[object]:
    return [counts[state] or "-" for state in STATES]


def show_audit(report: AuditReport) -> None:
    machine = report.machine
    assumed = " (assumed: name yours with --driver)" if report.driver_assumed else ""
    say(f"{_plain(report.subject)} on {machine.gpu.name}, driver {machine.driver.branch}{assumed}")
    counts = ", ".join(f"{count} {state}" for state, count in report.modules.items())
    say(f"Modules: {counts}")
    _show_families(report)
    _show_libraries(report)
    say()
    show_findings(
        replace(finding, message=_plain(finding.message), fix=finding.fix and _plain(finding.fix))
        for finding in report.findings
    )
    say(_conclusion(report))


def _conclusion(report: AuditReport) -> str:
    errors = [finding.code for finding in report.findings if finding.severity == "error"]
    if errors == ["nothing-examined"]:
        return "Nothing was audited."
    if errors:
        return f"Audit failed: {counted(len(errors), 'error')}."
    unchecked = listed(each.code for each in report.findings if each.severity == "unchecked")
    rest = f" Not checked: {unchecked}." if unchecked else ""
    if report.verdict == "partial":
        names = listed(row.name for row in report.failing)
        return f"No errors, but the models that use these kernels fail: {names}.{rest}"
    if report.verdict == "inconclusive":
        return f"No errors, but no code for this GPU was examined.{rest}"
    return f"Audit passed.{rest}"


def _show_families(report: AuditReport) -> None:
    if used := [row for row in report.families if row.status != "unused"]:
        say()
        show_table(
            ["Kernel family", *STATES, "Verdict"],
            ([row.name, *_cells(row.modules), _FAMILY_WORDS[row.status]] for row in used),
        )
    if unused := [row.name for row in report.families if row.status == "unused"]:
        say(f"Not used on this GPU: {listed(unused, 4)}.")
    if report.families:
        say("Which of them a model uses is vLLM's choice: `archwright rehearse MODEL` asks it.")


def _show_libraries(report: AuditReport) -> None:
    """The engine's libraries are in the table of families."""
    rows = [
        row
        for row in report.libraries
        if any(row.modules.values()) and not (report.families and row.package == report.subject)
    ]
    if rows:
        say()
        show_table(["Library", *STATES], ([_plain(row.path), *_cells(row.modules)] for row in rows))
