"""Shows a diagnosis. `diagnose`, and a failed `build` or `smoke`, print the same thing."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from archwright.check.diagnose import Diagnosis, diagnose_file
from archwright.cli.output import finish, say, show_findings
from archwright.core.errors import ArchwrightError
from archwright.core.findings import FindingsError

if TYPE_CHECKING:
    from archwright.serve.curing import CureSearch

_HEADINGS = {
    "build": "Build fault",
    "environment": "Environment fault",
    "runtime": "Run-time fault (no rebuild helps)",
    "harmless": "Harmless",
    "none": "No error",
    "unknown": "Unknown fault",
}


def _paragraph(text: str, indent: str = "  ") -> str:
    """Wrap the text, but never inside a command."""
    parts = text.split("`")
    parts[1::2] = [part.replace(" ", "\0") for part in parts[1::2]]
    wrapped = textwrap.wrap("`".join(parts), 96, break_long_words=False, break_on_hyphens=False)
    return textwrap.indent("\n".join(wrapped), indent).replace("\0", " ")


def show_diagnosis(diagnosis: Diagnosis, stderr: bool = False) -> None:
    colour = "green" if diagnosis.ok else "red"
    heading = _HEADINGS[diagnosis.area] if diagnosis.recognised else "Nothing recognised"
    heading += f" [{diagnosis.rule}]" if diagnosis.rule else ""
    out = [click.style(heading, fg=colour, bold=True), _paragraph(diagnosis.cause)]

    def section(title: str, lines: list[str]) -> None:
        if lines:
            out.extend(["", click.style(title, bold=True), *lines])

    ranks = f" (the same in {diagnosis.processes} processes)" if diagnosis.processes > 1 else ""
    quoted = zip(diagnosis.lines, diagnosis.evidence, strict=True)
    title = f"Deciding lines{ranks}" if diagnosis.recognised else "Last lines"
    section(title, [f"  {number}: {text}" for number, text in quoted])
    section("Fix", [_paragraph(diagnosis.fix)] if diagnosis.fix else [])
    if diagnosis.rehearse:
        section(
            "To reproduce it without the GPU (--rehearse does so, and tries cures)",
            [f"  {diagnosis.rehearse}"],
        )
    section("Consequences", [f"  {one.line}: {one.text}" for one in diagnosis.consequences])
    for title, remarks in (("Harmless", diagnosis.harmless), ("Also in the log", diagnosis.other)):
        lines = []
        for remark in remarks:
            lines.append(f"  {remark.line}: {remark.text}")
            lines += [_paragraph(remark.meaning, "    ")] if remark.meaning else []
        section(title, lines)
    section("Sources", [f"  {source}" for source in diagnosis.sources])
    section("Notes", [_paragraph(note) for note in diagnosis.notes])
    say("\n".join(out), stderr=stderr)


def show_cure(search: "CureSearch") -> None:
    say("\n" + click.style("Rehearsals", bold=True))
    for each in search.attempts:
        say(f"  vLLM {each.release} {each.change or 'with the logged arguments'}: {each.verdict}")
        if each.error:
            say(_paragraph(each.error, "    "))
    notes = list(search.notes)
    if cure := search.cure:
        change = cure.change or "with the logged arguments"
        notes.append(f"The smallest change that passes: `vLLM {cure.release} {change}`.")
    elif search.logged and search.logged.ok:
        notes.append("The run passes as it was, so its fault needs real weights or its machine.")
    elif search.attempts:
        notes.append("No change that was tried passes.")
    for note in notes:
        say(_paragraph(note))


@contextmanager
def explained(as_json: bool) -> Iterator[None]:
    """Add the findings, or the diagnosis of its log, to the error of work that failed."""
    try:
        yield
    except FindingsError as error:
        findings = [finding.to_json() for finding in error.findings]
        result = {"ok": False, "error": error.message, "log": error.log, "findings": findings}
        show_findings(error.findings, stderr=True)
        say(f"error: {error.message}", stderr=True)
        finish(result, as_json, lambda: None, ok=False)
    except ArchwrightError as error:
        if error.log and error.log.is_file():
            diagnosis = diagnose_file(error.log)
            if diagnosis.area not in ("none", "harmless"):
                show_diagnosis(diagnosis, stderr=True)
        raise
