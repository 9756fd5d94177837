"""Describes the work under way: as a live display in a terminal, and as one line for a log."""

import time
from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from archwright.cli.output import duration
from archwright.core.progress import Activity, Count, Transfer
from archwright.core.text import format_size, listed

_MOST_JOBS = 4
_SHORTEST_SECONDS = 0.5
"""Briefer work would only flicker."""
_spinner = Spinner("dots", style="cyan")


def _left(seconds: float | None) -> str:
    return f", about {duration(seconds)} left" if seconds and seconds >= 1 else ""


def describe(measure: Count | Transfer) -> str:
    if isinstance(measure, Count):
        return f"{measure.done} of {measure.total} done{_left(measure.seconds_left)}"
    whole = f" of {format_size(measure.total)}" if measure.total else ""
    rate = f"{format_size(measure.rate)}/s"
    return f"{format_size(measure.done)}{whole}, {rate}{_left(measure.seconds_left)}"


def still_working(running: Sequence[Activity], since: float) -> str:
    """A step's title says what it set out to do, so what is done so far comes first."""
    parts, jobs = [], []
    for each in running:
        if isinstance(each.measure, Transfer):
            parts.append(f"{each.text} ({describe(each.measure)})")
        elif each.measure:
            parts.append(describe(each.measure))
        elif not each.is_step:
            jobs.append(each.text)
        elif not any(other is not each and other.text == each.text for other in running):
            parts.append(f"{each.text} ({each.stage})" if each.stage else each.text)
    what = "; ".join(filter(None, [*parts, listed(jobs, _MOST_JOBS)]))
    return f"still working after {duration(time.monotonic() - since)}{f': {what}' if what else ''}"


def render(running: Sequence[Activity]) -> RenderableType | None:
    now = time.monotonic()
    shown: dict[str, Activity] = {}
    for each in running:
        # A step that is one download has the same title as that, and gives way to it.
        if now - each.started >= _SHORTEST_SECONDS and (each.measure or each.text not in shown):
            shown[each.text] = each
    jobs = [each for each in shown.values() if not (each.is_step or each.measure)]
    rows: list[RenderableType] = []
    for each in (each for each in shown.values() if each not in jobs):
        rows.append(_row(_spinner, each.stage or each.text, duration(now - each.started)))
        if measure := each.measure:
            bar = ProgressBar(measure.total or None, measure.done, width=20)
            rows.append(_row(bar, describe(measure), "", indent=6))
    for job in jobs[:_MOST_JOBS]:
        rows.append(_row(_spinner, job.text, duration(now - job.started), indent=6))
    if jobs[_MOST_JOBS:]:
        rows.append(Text(f"        and {len(jobs) - _MOST_JOBS} more", "dim"))
    return Group(*rows) if rows else None


def _row(mark: RenderableType, text: str, elapsed: str, indent: int = 4) -> Table:
    """One line, however narrow the terminal."""
    row = Table.grid(padding=(0, 1, 0, 0), expand=True)
    row.add_column(width=indent - 1)
    row.add_column(width=mark.width if isinstance(mark, ProgressBar) else 1)
    row.add_column(ratio=1, no_wrap=True, overflow="ellipsis")
    row.add_column(no_wrap=True, style="dim")
    row.add_row("", mark, Text(" ".join(text.split())), elapsed)
    return row
