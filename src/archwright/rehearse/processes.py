"""Finds the processes of one rehearsal, and measures their real memory. This needs no privilege."""

import os
import re
import signal
from contextlib import suppress
from pathlib import Path

import psutil

from archwright.environment.hook.memory import default_reserve, pools

_OWN_MEMORY = re.compile(rb"^(?:RssAnon|RssShmem|VmSwap):\s+(\d+)", re.MULTILINE)


def started_in(scratch: Path) -> list[psutil.Process]:
    """The programs that we started with `scratch` as their TMPDIR, and their descendants."""
    found = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if child.environ().get("TMPDIR") == str(scratch):
                found += [child, *child.children(recursive=True)]
    return found


def memory_of(member: psutil.Process) -> int:
    """The bytes that Linux cannot take back from a process; 0 once it has ended."""
    with suppress(OSError):
        status = Path(f"/proc/{member.pid}/status").read_bytes()
        return sum(map(int, _OWN_MEMORY.findall(status))) << 10
    return 0


def spare_memory() -> int:
    """The bytes available now, on the machine and in our control groups, less a reserve."""
    return min(free - min(default_reserve(total), total // 12) for total, free in pools())


def kill_all(scratch: Path) -> None:
    for member in started_in(scratch):
        with suppress(ProcessLookupError):
            os.kill(member.pid, signal.SIGKILL)
