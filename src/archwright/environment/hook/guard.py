"""A program beside each GPU worker of vLLM. It ends the compilers that the worker leaves behind,
and stops the worker before Linux runs out of memory.

On GB10 the GPU's memory cannot be swapped out and is charged to no process, so the kernel's own
killer comes too late and the machine freezes.
"""

import contextlib
import ctypes
import json
import os
import select
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from .memory import RESERVE_VARIABLE, STOPPED_STATUS, default_reserve, pools
from .processes import compilers_with, family, kill, parent_of

_MARK = "ARCHWRIGHT_WORKER"
_LEAST_RESERVE = 128 << 20


class GuardOrders(NamedTuple):
    launcher: int
    """The process that configured the engine."""
    is_server: bool
    """Whether the launcher is vLLM's own program, and not a user's script or notebook."""
    reserve: int | None
    """None for the default; 0 if memory is not to be watched."""
    worker: int = 0
    mark: str = ""
    """A variable that every program started by the worker inherits."""


def exit_when_stopped() -> None:
    """Make this process exit with STOPPED_STATUS on the real-time signal of that number.

    `_exit` itself is the handler, and gets the number as its argument. So this works while Python
    is busy, and in a container's first process, which ignores SIGKILL from inside.
    """
    libc = ctypes.CDLL(None)
    libc.signal(STOPPED_STATUS, libc._exit)


def start(orders: GuardOrders) -> Callable[[], None]:
    """Guard this process, and return a function that dismisses the guard."""
    worker = os.getpid()
    os.environ[_MARK] = os.urandom(8).hex()
    orders = orders._replace(worker=worker, mark=f"{_MARK}={os.environ[_MARK]}")
    if worker == orders.launcher:
        exit_when_stopped()
    words = [sys.executable, "-I", "-c", f"import {__name__} as g; g.main()", json.dumps(orders)]
    # In a session of its own, it goes on watching while Ctrl-C shuts the server down.
    guard = subprocess.Popen(words, stdin=subprocess.PIPE, start_new_session=True)

    def dismiss() -> None:
        if os.getpid() == worker:
            guard.communicate(b"\n")

    return dismiss


def _watch(orders: GuardOrders) -> None:
    """Return once the worker has shut down, has ended, or has been stopped."""
    has_own_process = orders.worker != orders.launcher
    while os.getppid() == orders.worker and not select.select([sys.stdin], [], [], 0.1)[0]:
        if has_own_process and parent_of(orders.launcher) is None:
            kill(family([orders.worker]))
            break
        if orders.reserve != 0 and (short := _shortage(pools(), orders.reserve)):
            _stop(orders, *short)
            return
    if has_own_process:
        _end_compilers(orders.mark)


def _shortage(found: Iterable[tuple[int, int]], reserve: int | None) -> tuple[int, int] | None:
    for place, (total, available) in enumerate(found):
        # A control group at its limit loses a process but freezes nothing, so 2% is enough there.
        usual = max(total // 50, _LEAST_RESERVE) if place else default_reserve(total)
        if available < (reserve or usual):
            return total, available
    return None


def _stop(orders: GuardOrders, total: int, available: int) -> None:
    message = (
        f"\narchwright: stopping vLLM, because only {available / 1e9:.2f} GB of "
        f"{total / 1e9:.1f} GB of memory are left and the machine could freeze.\n"
        "Stop other programs, or lower --gpu-memory-utilization or MAX_JOBS. "
        f"{RESERVE_VARIABLE} sets the limit, in GB.\n"
    )
    with contextlib.suppress(OSError):
        if select.select([], [2], [], 0.1)[1]:  # A full pipe must not hold the guard up.
            os.write(2, message.encode())
    if orders.is_server or orders.worker == orders.launcher:
        others = family([orders.launcher])[1:] if orders.is_server else []
        kill([orders.launcher], STOPPED_STATUS)
        kill(others)
    else:
        kill(family([orders.worker]))
    _end_compilers(orders.mark)


def _end_compilers(mark: str) -> None:
    # One may start another between our looking and our killing.
    for _ in range(20):
        if not (found := compilers_with(mark)):
            return
        kill(family(found))
        time.sleep(0.05)


def main() -> None:
    """Run the guard. Its standard input is a pipe from the worker."""
    _watch(GuardOrders(*json.loads(sys.argv[1])))
