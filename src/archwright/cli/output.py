"""Results on standard output, progress on standard error."""

import json
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import click
from rich.console import Console, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from archwright.core.errors import ArchwrightError, ExitCode
from archwright.core.findings import Finding
from archwright.core.progress import Event

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")

_STYLES = {"error": "bold red", "warning": "yellow", "unchecked": "cyan", "info": "dim"}


def console(*, stderr: bool = False) -> Console:
    """A console that takes text as text, never as markup."""
    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not made.is_terminal:
        made.width = max(made.width, 110)
    return made


class LiveLines:
    """The last lines of a terminal, which are redrawn, and which give way to other output."""

    def __init__(self) -> None:
        self._live: Live | None = None
        self._lock = threading.RLock()

    def draw(self, render: Callable[[], RenderableType | None]) -> None:
        with self._lock, suppress(OSError):
            if not (lines := render()):
                self._erase()
                return
            if not self._live:
                self._live = Live(
                    console=console(stderr=True),
                    auto_refresh=False,
                    transient=True,
                    redirect_stdout=False,
                )
                self._live.start()
                self._live.console.show_cursor()  # Ctrl-Z or a kill would leave it hidden.
            self._live.update(lines, refresh=True)

    @contextmanager
    def hidden(self) -> Iterator[None]:
        with self._lock:
            self._erase()
            yield

    def _erase(self) -> None:
        live, self._live = self._live, None
        if live:
            with suppress(OSError):
                live.stop()


live_lines = LiveLines()


def say(text: str = "", *, stderr: bool = False) -> None:
    """Print a line without wrapping it, so that commands and paths can be copied."""
    try:
        with live_lines.hidden():
            click.echo(text, err=stderr)
    except OSError as error:
        if stderr:
            return  # Losing the progress messages is no reason to lose the work.
        if isinstance(error, BrokenPipeError):
            raise  # click exits quietly, as `| head` expects.
        raise ArchwrightError(f"cannot write to standard output: {error.strerror}") from error


def show_table(headers: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        table.add_column(header, overflow="fold")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    out = console()
    with out.capture() as captured:
        out.print(table)
    for line in captured.get().splitlines():
        say(line.rstrip())


def show_findings(findings: Iterable[Finding], *, stderr: bool = False) -> None:
    out = console(stderr=stderr)
    for finding in findings:
        label = (finding.severity, _STYLES[finding.severity])
        with out.capture() as captured:
            out.print(Text.assemble(label, f" [{finding.code}] {finding.message}"), soft_wrap=True)
        say(captured.get().removesuffix("\n"), stderr=stderr)
        if finding.fix:
            say(f"  fix: {finding.fix}", stderr=stderr)


def finish(
    result: Mapping[str, Any], as_json: bool, show: Callable[[], None], *, ok: bool = True
) -> None:
    """End a command: print `result` or call `show`, and exit with status 1 unless `ok`."""
    if as_json:
        say(json.dumps(result, indent=2, default=str))
    else:
        show()
    if not ok:
        raise click.exceptions.Exit(ExitCode.FAILED)


def duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def show_event(event: Event) -> None:
    if event.kind == "start":
        say(f"==> {event.text}", stderr=True)
    elif event.kind == "finish":
        if event.seconds and event.seconds >= 1:
            say(f"    done in {duration(event.seconds)}", stderr=True)
    elif event.kind == "advance":
        left = f", about {duration(event.seconds)} left" if event.seconds else ""
        say(f"    [{event.done}/{event.total}{left}] {event.text}", stderr=True)
    else:
        say(f"    {event.text}", stderr=True)
