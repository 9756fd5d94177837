"""Stops the process that started it, and that one's children, before Linux runs out of memory.

On GB10 the GPU's memory cannot be swapped out and is charged to no process, so the kernel's own
killer comes too late and the machine freezes.

Usage: python -m _archwright.guard PARENT [RESERVE_BYTES]
"""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from .memory import pools

_LEAST_RESERVE = 128 << 20


def family(root: int) -> list[int]:
    """`root` and its descendants, parents first."""
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parents[int(stat.parent.name)] = int(stat.read_bytes().rpartition(b")")[2].split()[1])
    found = [root]
    for member in found:
        found += [pid for pid, parent in parents.items() if parent == member]
    return found


def watch(
    parent: int,
    reserve: int | None = None,
    measure: Callable[[], Iterable[tuple[int, int]]] = pools,
) -> None:
    """Return when `parent` has ended. The default reserve is 2% of each pool."""
    while os.getppid() == parent:
        for total, available in measure():
            if available < (reserve or max(total // 50, _LEAST_RESERVE)):
                _stop(parent, total, available)
                return
        time.sleep(0.1)


def _stop(parent: int, total: int, available: int) -> None:
    members = [pid for pid in family(parent) if pid != os.getpid()]
    with contextlib.suppress(OSError):
        sys.stderr.write(
            f"\narchwright: stopping vLLM, because only {available / 1e9:.2f} GB of "
            f"{total / 1e9:.1f} GB of memory are left and the machine could freeze.\n"
            "Stop other programs, or lower --gpu-memory-utilization or MAX_JOBS.\n"
        )
        sys.stderr.flush()
    for pid in members:
        # The first process of a container ignores SIGKILL from inside it.
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGTERM if pid == 1 else signal.SIGKILL)


if __name__ == "__main__":
    watch(int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else None)
