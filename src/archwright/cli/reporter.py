"""Shows progress on standard error, as much of it as -q and -v ask for."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import click

from archwright.cli.output import duration, say, show_event
from archwright.core import progress
from archwright.core.secrets import mask
from archwright.core.text import listed

LONGEST_SILENCE = 20.0
"""Seconds without output, after which we say what is still running."""


class Reporter(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.quiet = self.verbose = self.may_idle = False
        self._last = time.monotonic()

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Show the progress of one command."""
        self.quiet = self.verbose = self.may_idle = False
        logger, done = logging.getLogger("archwright"), threading.Event()
        logger.setLevel(logging.DEBUG)
        logger.addHandler(self)
        watcher = threading.Thread(target=self._break_silences, args=(done,), daemon=True)
        watcher.start()
        try:
            with progress.listening(self._show):
                yield
        finally:
            done.set()
            watcher.join()
            logger.removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        if self.verbose:
            say(f"    {mask(record.getMessage())}", stderr=True)

    def _show(self, event: progress.Event) -> None:
        if not self.quiet or event.text.startswith("warning:"):
            show_event(event)
        if event.kind != "finish":
            self._last = time.monotonic()

    def _break_silences(self, done: threading.Event) -> None:
        started = self._last = time.monotonic()
        while not done.wait(LONGEST_SILENCE / 10):
            now, running = time.monotonic(), progress.under_way()
            if now - self._last >= LONGEST_SILENCE and (running or not self.may_idle):
                since = min((each.started for each in running), default=started)
                what = f": {listed((each.text for each in running), 4)}" if running else ""
                progress.note(f"still working after {duration(now - since)}{what}")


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
