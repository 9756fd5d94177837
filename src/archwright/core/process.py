"""Runs other programs, and sees to it that none outlives its purpose."""

import logging
import os
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from shlex import join
from weakref import WeakSet

from archwright.core import lifeline
from archwright.core.errors import ArchwrightError, CommandError

Argv = Sequence[str | os.PathLike[str]]

_KEPT_LINES = 20_000
_NETWORK_NAMES = {
    "ALL_PROXY",
    "CURL_CA_BUNDLE",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "NETRC",
    "NO_PROXY",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
}
_running: set[int] = set()
_stopped: WeakSet[threading.Thread] = WeakSet()


@dataclass(frozen=True)
class Completed:
    returncode: int
    output: str
    """Standard output and error together; only the last 20,000 lines of a longer one."""
    timed_out: bool
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    """Resident memory of the largest process among the program and its children."""


def listed_environment(**extra: str) -> dict[str, str]:
    """Our PATH, HOME, TMPDIR, proxies and certificates, with a fixed locale and `extra`."""
    names = _NETWORK_NAMES | {"HOME", "PATH", "TMPDIR"}
    kept = {name: value for name, value in os.environ.items() if name.upper() in names}
    return {**kept, "LC_ALL": "C.UTF-8", "TZ": "UTC", **extra}


def stop_all() -> None:
    """Kill the programs that any thread is running, and end the waits of all worker threads."""
    _stopped.update(
        {*threading.enumerate()} - {threading.current_thread(), threading.main_thread()}
    )
    for session in list(_running):
        lifeline.kill_session(session)


def check_stopped() -> None:
    """Signals reach only the main thread, so a worker calls this while it waits."""
    if threading.current_thread() in _stopped:
        raise KeyboardInterrupt


def run(
    argv: Argv,
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    log: Path | None = None,
    timeout: float | None = None,
    check: bool = True,
    on_line: Callable[[str], None] | None = None,
) -> Completed:
    """Run a program in its own session, appending its output to `log` as it comes.

    `env` defaults to `listed_environment()`. The whole session is killed on a timeout, on an
    exception, when the program ends, and when archwright does.
    """
    words = [os.fspath(word) for word in argv]
    logging.getLogger(__name__).debug("$ %s", join(words))
    lines: deque[str] = deque(maxlen=_KEPT_LINES)
    started = time.monotonic()
    with ExitStack() as stack:
        sinks = [lines.append, *([on_line] if on_line else [])]
        if log:
            log.parent.mkdir(parents=True, exist_ok=True)
            stream = stack.enter_context(log.open("a", buffering=1, encoding="utf-8"))
            stream.write(f"$ {join(words)}\n")
            sinks.append(lambda line: stream.writelines([line]))
        lifeline.prepare()
        child = _start(words, listed_environment() if env is None else env, cwd)
        status, cpu_seconds, peak_bytes, timed_out = _follow(child, sinks, timeout)
    result = Completed(
        status, "".join(lines), timed_out, time.monotonic() - started, cpu_seconds, peak_bytes
    )
    if check and status != 0:
        how = f"ran past {timeout:g} s" if timed_out else f"failed with status {status}"
        tail = "".join(list(lines)[-15:]).rstrip()
        message = f"{Path(words[0]).name} {how}" + (f":\n{tail}" if tail else "")
        raise CommandError(message, returncode=status, output=result.output, log=log)
    return result


def _start(words: list[str], env: Mapping[str, str], cwd: Path | None) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            words,
            env=env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        raise ArchwrightError(f"cannot run {words[0]}: {error.strerror}") from error


def _follow(
    child: subprocess.Popen[bytes], sinks: Sequence[Callable[[str], None]], timeout: float | None
) -> tuple[int, float, int, bool]:
    pipe = child.stdout
    assert pipe is not None
    expired = threading.Event()
    failures: list[Exception] = []

    def expire() -> None:
        expired.set()
        lifeline.kill_session(child.pid)

    def read() -> None:
        with pipe:
            try:
                for raw in pipe:
                    for sink in sinks:
                        sink(raw.decode(errors="replace"))
            except Exception as error:
                failures.append(error)
                lifeline.kill_session(child.pid)

    reader = threading.Thread(target=read, daemon=True)
    timer = threading.Timer(timeout or 0, expire)
    _running.add(child.pid)
    try:
        lifeline.hold(child.pid)
        if threading.current_thread() in _stopped:
            lifeline.kill_session(child.pid)
        reader.start()
        if timeout is not None:
            timer.start()
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    finally:
        timer.cancel()
        lifeline.kill_session(child.pid)
        lifeline.release(child.pid)
        _running.discard(child.pid)
        child.wait()
        # A daemon that the program left behind may hold the pipe open for ever.
        if reader.ident:
            reader.join(10)
    if failures:
        raise failures[0]
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return child.returncode, cpu_seconds, usage.ru_maxrss * 1024, expired.is_set()
