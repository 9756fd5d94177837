"""Progress: the live display of a terminal, and the lines of a log."""

import io
import time

from rich.console import Console

from archwright.cli import display, reporter
from archwright.cli.output import say
from archwright.core import progress
from archwright.core.progress import Activity, Count, Transfer


class Terminal(io.StringIO):
    def isatty(self):
        return True


def busy():
    now, transfer = time.monotonic(), Transfer(7 * 10**9)
    transfer.add(12 * 10**8)
    return [
        Activity(
            "Compiling 106 files (0 cached)", now - 300, True, None, Count(12, 106, now + 600)
        ),
        Activity("Rehearsing m", now - 9, True, "loading [bold]the weights"),
        Activity("Downloading the weights", now - 9, measure=transfer),
        Activity("Downloading the weights", now - 5, True),
        *(Activity(f"{at}{'x' * 99}.cu", now - 9) for at in range(20)),
    ]


def test_the_display_fits_80_columns():
    Console(file=(out := io.StringIO()), width=80).print(display.render(busy()))
    lines = out.getvalue().splitlines()
    assert (len(lines), max(map(len, lines))) == (10, 80)
    for text in ("12 of 106 done, about 10 min left", "1.2 GB of 7.0 GB", "[bold]", "and 16 more"):
        assert text in out.getvalue()


def test_a_log_line_says_what_is_done_and_not_what_is_planned():
    line = display.still_working(busy(), time.monotonic() - 300)
    assert line.startswith("still working after 5 min: 12 of 106 done, about 10 min left; Rehe")
    assert "Downloading the weights (1.2 GB of 7.0 GB, " in line


def test_the_rate_is_recent_and_falls_in_a_stall(monkeypatch):
    now = [0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    transfer = Transfer(10_000)
    for now[0], size in enumerate([100] * 30 + [10] * 30, 1):
        transfer.add(size)
    assert (transfer.rate, transfer.seconds_left) == (10, 670)
    now[0] += 126
    assert transfer.rate == 1


def test_a_terminal_gets_stages_live_and_other_lines_whole(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    with reporter.reporter.reporting(), progress.step("Rehearsing"):
        progress.stage("sampling")
        deadline = time.monotonic() + 60
        while "sampling" not in terminal.getvalue() and time.monotonic() < deadline:
            time.sleep(0.05)
        say("a line", stderr=True)
    before, _, _ = terminal.getvalue().partition("a line\n")
    assert ("sampling" in before, "    sampling\n" in before) == (True, False)
    assert before.endswith("\x1b[2K")  # The display was erased first.
