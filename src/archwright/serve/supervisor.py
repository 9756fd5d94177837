"""Runs the server as a child, and behaves towards the caller as the server itself would."""

import os
import select
import signal
import subprocess
import sys
import threading
import time
import tty
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from archwright.core import lifeline
from archwright.core.errors import ArchwrightError
from archwright.serve.endpoint import Endpoint
from archwright.serve.server_log import ServerLog

_STOPPING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
_PASSED_ON = (*_STOPPING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGTSTP)
_POLL_SECONDS = 0.25
_GRACE_SECONDS = 3
"""The time that the server's own children get to tidy up after it, as by freeing shared memory."""


@dataclass(frozen=True)
class Exit:
    status: int
    """Negative for a signal."""
    was_asked: bool
    """Whether we passed on a signal to stop."""
    was_ready: bool


def supervise(
    command: Sequence[str],
    variables: Mapping[str, str],
    endpoint: Endpoint | None,
    log: ServerLog,
    on_ready: Callable[[], None],
) -> Exit:
    """Return once the server has ended. Without `endpoint`, it counts as ready at once.

    The server has a session of its own, so that Ctrl-C reaches it through us, and only once.
    """
    lifeline.prepare()
    signals, ended, ready = _Signals(), threading.Event(), threading.Event()

    def await_readiness(pid: int) -> None:
        while endpoint and not endpoint.is_served_by(pid):
            if ended.wait(_POLL_SECONDS):
                return
        ready.set()
        on_ready()

    with signals.catching():
        child, relays = _start(command, variables, log)
        watcher = threading.Thread(target=await_readiness, args=(child.pid,), daemon=True)
        try:
            lifeline.hold(child.pid)
            signals.pass_to(child.pid)
            watcher.start()
            child.returncode = _wait(child.pid)
            signals.server = None
            _join(relays, _GRACE_SECONDS)
        finally:
            ended.set()
            lifeline.kill_session(child.pid)
            lifeline.release(child.pid)
    _join([*relays, watcher], 10)
    return Exit(child.returncode, signals.asked_to_stop, ready.is_set())


class _Signals:
    def __init__(self) -> None:
        self.server: int | None = None
        self.asked_to_stop = False
        self._early: list[int] = []

    @contextmanager
    def catching(self) -> Iterator[None]:
        """An ignored signal stays so until the server has inherited that, as under nohup."""
        before = {number: signal.getsignal(number) for number in _PASSED_ON}
        try:
            for number, handler in before.items():
                if handler is not signal.SIG_IGN:
                    signal.signal(number, self._handle)
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def pass_to(self, server: int) -> None:
        self.server = server
        # A script's background job ignores SIGINT, but vLLM sets a handler of its own.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._handle)
        for early in self._early:
            self._handle(early)

    def _handle(self, number: int, _: object = None) -> None:
        self.asked_to_stop |= number in _STOPPING
        with suppress(ProcessLookupError):
            if not self.server:
                self._early.append(number)
            elif number == signal.SIGTSTP:
                os.killpg(self.server, signal.SIGSTOP)
                os.kill(os.getpid(), signal.SIGSTOP)
                os.killpg(self.server, signal.SIGCONT)
            else:
                os.kill(self.server, number)


def _start(
    command: Sequence[str], variables: Mapping[str, str], log: ServerLog
) -> tuple[subprocess.Popen[bytes], list[threading.Thread]]:
    out, err = (each.fileno() if each else None for each in (sys.__stdout__, sys.__stderr__))
    if out and err and os.path.sameopenfile(out, err):
        out = err  # One channel keeps the lines in order.
    channels = {sink: _channel(sink) for sink in {out, err}}
    relays = [
        threading.Thread(target=_relay, args=(source, sink, log), daemon=True)
        for sink, (source, _) in channels.items()
    ]
    try:
        for relay in relays:
            relay.start()
        return subprocess.Popen(
            command,
            env=variables,
            stdout=channels[out][1],
            stderr=channels[err][1],
            close_fds=False,  # The caller may name one, as in /dev/fd/3.
            start_new_session=True,
        ), relays
    except OSError as error:
        raise ArchwrightError(f"cannot run {command[0]}: {error.strerror}") from error
    finally:
        for _, end in channels.values():
            os.close(end)


def _channel(sink: int | None) -> tuple[int, int]:
    """Output for a terminal goes through a terminal, so that it keeps its colours."""
    if sink and os.isatty(sink):
        with suppress(OSError):
            ours, theirs = os.openpty()
            tty.setraw(theirs)
            return ours, theirs
    return os.pipe()


def _relay(source: int, sink: int | None, log: ServerLog) -> None:
    with suppress(OSError):  # A terminal ends with an error.
        while data := os.read(source, 1 << 16):
            log.add(source, data)
            with suppress(OSError):  # A reader that has gone is no reason to stop serving.
                while data and sink:
                    select.select([], [sink], [])
                    data = data[os.write(sink, data) :]
    log.add(source, b"\n")
    os.close(source)


def _wait(server: int) -> int:
    """A container's first process inherits every orphan, and must reap them."""
    while True:
        pid, status = os.waitpid(-1 if os.getpid() == 1 else server, os.WNOHANG)
        if pid == server:
            return os.waitstatus_to_exitcode(status)
        if not pid:
            time.sleep(0.1)  # A signal that another thread took would not end a blocking wait.


def _join(threads: Sequence[threading.Thread], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
