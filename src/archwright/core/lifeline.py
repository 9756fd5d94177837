"""Ends the programs that archwright started, even when archwright itself is killed.

Each program leads a session of its own. Run as a program, this file reads their numbers from a
pipe, and kills the sessions that are still there when the pipe closes.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_starting = threading.Lock()


def prepare() -> None:
    """Start the watcher ahead of a program, so that the program never runs unwatched for long."""
    _send(0)


def hold(session: int) -> None:
    """Have `session` killed if this process ends before it calls `release`."""
    _send(session)


def release(session: int) -> None:
    _send(-session)


def kill_session(session: int) -> None:
    """Kill a session and its descendants. ninja gives each compiler a process group of its own."""
    killed: set[int] = set()
    # A member may start another between our looking and our killing.
    while found := _members(session) - killed:
        for pid in found:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        killed |= found


def _members(session: int) -> set[int]:
    members = {pid for pid, its in _sessions() if its == session}
    parents = dict(_parents()) if members else {}
    while more := {pid for pid, parent in parents.items() if parent in members} - members:
        members |= more
    return members


def _pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]  # noqa: PTH208


def _sessions() -> Iterator[tuple[int, int]]:
    for pid in _pids():
        with suppress(OSError):
            yield pid, os.getsid(pid)


def _parents() -> Iterator[tuple[int, int]]:
    for pid in _pids():
        with suppress(OSError):
            yield pid, int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])


def _send(number: int) -> None:
    with _starting, suppress(BrokenPipeError):
        os.write(_pipe(), b"%d\n" % number)


@cache
def _pipe() -> int:
    reading, writing = os.pipe()
    subprocess.run(
        [sys.executable, "-I", "-S", __file__],
        stdin=reading,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
    )
    os.close(reading)
    return writing


# The fork makes it nobody's child, so that archwright need not wait for it.
if __name__ == "__main__" and not os.fork():
    held: set[int] = set()
    for number in map(int, sys.stdin):
        held = held | {number} if number > 0 else held - {-number}
    for each in held:
        kill_session(each)
