"""doctor's result, as JSON and as Markdown."""

import re
from pathlib import Path
from typing import Any

from archwright.core.errors import InputError
from archwright.core.files import read_text
from archwright.core.findings import Finding, passes
from archwright.core.models import Model, parse_json, validate
from archwright.core.text import counted

Facts = dict[str, dict[str, str]]
"""Values by section and name."""

_NOT_RUN = {"out-of-time", "unreadable", "unreadable-library", "engine-unaudited"}
_KEY_PACKAGES = re.compile(r"vllm|torch|(pytorch-)?triton|flashinfer-.*|transformers|nvidia-nccl.*")


class Report(Model):
    """Every text in it has its secrets masked."""

    format: int = 1
    host: str
    python: str
    checked: tuple[str, ...]
    """The checks that ran to their end."""
    facts: Facts
    findings: tuple[Finding, ...]

    @property
    def complete(self) -> bool:
        """Whether every check could run, and ended in time."""
        return not any(finding.code in _NOT_RUN for finding in self.findings)

    @property
    def ok(self) -> bool:
        return self.complete and passes(self.findings)

    @property
    def verdict(self) -> str:
        checks = counted(len(self.checked), "check")
        if not passes(self.findings):
            return f"Faults found in {checks}"
        if not self.complete:
            return f"Incomplete: some checks timed out or could not run, and {checks} finished"
        return f"No fault found in {checks}"

    def to_json(self) -> dict[str, Any]:
        return {"ok": self.ok, **self.model_dump(mode="json")}

    def summary(self) -> list[tuple[str, str]]:
        """The facts that a reader looks for first."""
        python, packages = self.facts.get("python", {}), self.facts.get("packages", {})
        return [
            ("Python", f"{self.python} ({', '.join(python.values())})"),
            *self.facts.get("gpu", {}).items(),
            *(pair for pair in packages.items() if _KEY_PACKAGES.fullmatch(pair[0])),
            *self.facts.get("cuda", {}).items(),
            *self.facts.get("tools", {}).items(),
        ]

    def to_markdown(self) -> str:
        """The report without the host's name, and with `~` for the home folder."""
        findings = []
        for finding in self.findings:
            findings.append(f"{finding.severity} [{finding.code}] {finding.message}")
            findings += [f"  fix: {finding.fix}"] if finding.fix else []
        parts = [
            "### archwright doctor",
            _block(_columns([*self.summary(), *self.facts.get("machine", {}).items()])),
            "#### Findings",
            f"{self.verdict}.",
            *([_block(findings)] if findings else []),
        ]
        for section in ("variables", "builds", "packages"):
            if rows := list(self.facts.get(section, {}).items()):
                title = f"<summary>{section.capitalize()} ({len(rows)})</summary>"
                parts += [f"<details>{title}", _block(_columns(rows)), "</details>"]
        home = str(Path.home()).rstrip("/")
        text = "\n\n".join(parts)
        return re.sub(rf"(?<![\w/.-]){re.escape(home)}(?![\w.-])", "~", text) if home else text


def _columns(rows: list[tuple[str, str]]) -> list[str]:
    width = max(len(name) for name, _ in rows)
    return [f"{name:{width}}  {value}" for name, value in rows]


def _block(lines: list[str]) -> str:
    """A code block that no text within it can close."""
    text = "\n".join(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def read_report(path: Path) -> Report:
    text = read_text(path)
    data = parse_json(text, path) if text.lstrip().startswith("{") else None
    if not isinstance(data, dict) or not ({"facts", "format"} & set(data)):
        raise InputError(
            f"{path} is not a report of doctor",
            fix="Make one on the other machine: `archwright doctor --json > REPORT`.",
        )
    return validate(Report, {key: value for key, value in data.items() if key != "ok"}, path)
