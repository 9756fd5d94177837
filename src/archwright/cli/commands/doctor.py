"""archwright doctor"""

from collections import Counter
from pathlib import Path

import click

from archwright.check.doctor import TIME_LIMIT, Report, examine, find_python, read_report
from archwright.cli.output import finish, json_option, say
from archwright.core.errors import InputError
from archwright.gpu.catalog import find_driver
from archwright.gpu.target import choose_target

_COLOURS = {"error": "red", "warning": "yellow", "unchecked": "cyan"}


def _show(report: Report, compared: Path | None) -> None:
    rows = report.summary()
    width = max(len(name) for name, _ in rows)
    for name, value in rows:
        say(f"{name:{width}}  {value}")
    say()
    # Not wrapped, so that the commands in the fixes can be copied.
    for finding in report.findings:
        label = click.style(finding.severity, fg=_COLOURS.get(finding.severity), bold=True)
        say(f"{label} [{finding.code}] {finding.message}\n  fix: {finding.fix}")
    counts: Counter[str] = Counter(finding.severity for finding in report.findings)
    tally = ", ".join(f"{severity}: {counts[severity]}" for severity in _COLOURS)
    say("\n" * bool(report.findings) + f"{report.verdict} ({tally}).")
    if compared:
        count = sum(finding.code.startswith("differs-") for finding in report.findings)
        say(f"Differences from {compared}: {count or 'none'}.")


@click.command()
@click.option("--python", help="A Python, or its environment's folder.  [default: vLLM's]")
@click.option("--gpu", help="gb10, b200, 12.0, ...  [default: this machine's]")
@click.option("--driver", help="Such as 580.  [default: this machine's]")
@click.option(
    "--compare",
    type=click.Path(path_type=Path),
    metavar="REPORT",
    help="Name every difference from another machine's `doctor --json`.",
)
@click.option("--markdown", is_flag=True, help="Print a report to paste into a bug.")
@click.option(
    "--timeout",
    type=click.IntRange(1, 3600),
    default=int(TIME_LIMIT),
    show_default=True,
    help="Seconds; a check that has not finished by then makes the report incomplete.",
)
@json_option
def command(
    python: str | None,
    gpu: str | None,
    driver: str | None,
    compare: Path | None,
    markdown: bool,
    timeout: int,
    as_json: bool,
) -> None:
    """Check this machine and an installed vLLM, even one that crashes. Changes nothing.

    \b
    Example:
      archwright doctor --python vllm-env --markdown
    """
    if markdown and as_json:
        raise InputError("--markdown and --json are two forms of one report", fix="Give just one.")
    report = examine(
        find_python(python),
        None if gpu is None else choose_target(arch=gpu).gpu,
        None if driver is None else find_driver(driver),
        other=read_report(compare) if compare else None,
        limit=timeout,
    )

    def show() -> None:
        return say(report.to_markdown()) if markdown else _show(report, compare)

    finish(report.to_json(), as_json, show, ok=report.ok)
