"""Shows progress on standard error, as much of it as -q and -v ask for."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import click

from archwright.cli.display import render, still_working
from archwright.cli.output import console, live_lines, say, show_event
from archwright.core import progress
from archwright.core.secrets import mask

LONGEST_SILENCE = 20.0
"""Seconds without output, after which a log is told what is still running."""
_MOST_DOUBLINGS = 3
"""Each such line doubles the wait for the next, so that one long job does not fill the log."""
_REDRAW_SECONDS = 0.25


class Reporter(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.quiet = self.verbose = self.may_idle = False
        self._is_live = False
        self._last, self._repeats = time.monotonic(), 0

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Show the progress of one command."""
        self.quiet = self.verbose = self.may_idle = False
        logger, done = logging.getLogger("archwright"), threading.Event()
        logger.setLevel(logging.DEBUG)
        logger.addHandler(self)
        is_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._is_live = is_terminal and console(stderr=True).is_interactive
        watcher = threading.Thread(target=self._watch, args=(done,), daemon=True)
        watcher.start()
        try:
            with progress.listening(self._show):
                yield
        finally:
            done.set()
            watcher.join()
            live_lines.draw(lambda: None)
            logger.removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        if self.verbose:
            say(f"    {mask(record.getMessage())}", stderr=True)

    def _show(self, event: progress.Event) -> None:
        is_drawn = self._is_live and not self.verbose and event.kind in ("advance", "stage")
        if not (self.quiet or is_drawn) or event.text.startswith("warning:"):
            show_event(event)
        if event.kind != "finish":
            self._last, self._repeats = time.monotonic(), 0

    def _watch(self, done: threading.Event) -> None:
        started = self._last = time.monotonic()
        self._repeats = 0
        while not done.wait(_REDRAW_SECONDS if self._is_live else LONGEST_SILENCE / 10):
            now, running = time.monotonic(), progress.under_way()
            if self._is_live and not self.quiet:
                live_lines.draw(lambda: render(progress.under_way()))
                if running:
                    self._last = now
            wait = LONGEST_SILENCE * 2 ** min(repeats := self._repeats, _MOST_DOUBLINGS)
            if now - self._last >= wait and (running or not self.may_idle):
                since = min((each.started for each in running), default=started)
                progress.note(still_working(running, since))
                self._repeats = repeats + 1


reporter = Reporter()


def verbosity_options() -> list[click.Parameter]:
    def choose(_: click.Context, option: click.Parameter, given: bool) -> None:
        if given:
            reporter.quiet, reporter.verbose = option.name == "quiet", option.name == "verbose"

    return [
        click.Option(flags, is_flag=True, expose_value=False, callback=choose, help=text)
        for flags, text in [
            (["-q", "--quiet"], "Show only results, warnings and errors."),
            (["-v", "--verbose"], "Also show each program that is run."),
        ]
    ]
