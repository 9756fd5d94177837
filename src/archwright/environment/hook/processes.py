"""Reads this machine's processes from /proc, and ends them."""

import contextlib
import os
import re
import signal
from collections.abc import Iterable
from pathlib import Path

_COMPILER = re.compile(r"ninja|nvcc|cicc|ptxas|cudafe\+\+|cc1(plus)?|(.*-)?(gcc|g\+\+|cc|c\+\+|ld)")


def parent_of(pid: int) -> int | None:
    """None if the process has ended."""
    with contextlib.suppress(OSError):
        state, parent, *_ = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return None if state in b"ZX" else int(parent)
    return None


def family(roots: Iterable[int]) -> list[int]:
    """`roots` and their descendants, parents first."""
    parents = {pid: parent_of(pid) for pid in _all()}
    found = list(roots)
    for member in found:
        found += [pid for pid, parent in parents.items() if parent == member and pid not in found]
    return found


def compilers_with(variable: str) -> list[int]:
    """The running compilers that inherited `NAME=value`, even if their parents have ended."""
    found = []
    for pid in _all():
        with contextlib.suppress(OSError):
            if variable.encode() in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                program = Path(f"/proc/{pid}/cmdline").read_bytes().partition(b"\0")[0]
                if _COMPILER.fullmatch(Path(os.fsdecode(program)).name):
                    found.append(pid)
    return found


def kill(pids: Iterable[int], how: int = signal.SIGKILL) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            if pid != os.getpid():
                os.kill(pid, how)


def _all() -> list[int]:
    return [int(path.name) for path in Path("/proc").glob("[0-9]*")]
