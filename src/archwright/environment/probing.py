"""Runs a probe, which is a function of ours, in another Python, and collects its events."""

import json
import shutil
import socketserver
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from archwright.core import process
from archwright.environment.emulation import Emulator
from archwright.environment.probes.channel import ADDRESS_VARIABLE, ProbeEvent
from archwright.environment.probes.start import PACKAGE

E = TypeVar("E", bound=ProbeEvent)
Handler = Callable[[ProbeEvent], Any]
"""Is called in a thread of its own for each event. The probe waits for what it returns."""

_SOURCE = Path(__file__).parents[1]
_COMMON = ("environment/probes", "environment/hook")


@dataclass(frozen=True)
class Probe:
    function: str
    """Its module within archwright and its name, such as `smoke.probes.marlin:check`."""
    arguments: Mapping[str, Any]

    @property
    def folder(self) -> str:
        return "/".join(self.function.partition(":")[0].split(".")[:-1])

    def command(self, python: process.Argv, code: Path, request: Path) -> list[str]:
        """Write the file `request`, and give the words that start the copy in `code`."""
        body = {"format": 1, "probe": self.function, "arguments": self.arguments}
        request.write_text(json.dumps(body, indent=1))
        return [*map(str, python), str(code / "probes.py"), str(request)]


class Events:
    """What probes have reported, in order and without repeats."""

    def __init__(self, events: Iterable[ProbeEvent] = ()) -> None:
        self._seen = {repr(event): event for event in events}

    def add(self, event: ProbeEvent) -> bool:
        """False if the event is a repeat."""
        return self._seen.setdefault(repr(event), event) is event

    def of(self, kind: type[E]) -> list[E]:
        return [event for event in list(self._seen.values()) if isinstance(event, kind)]

    def first(self, kind: type[E]) -> E | None:
        return next(iter(self.of(kind)), None)


def copy_probes(code: Path, folder: str) -> None:
    """Make `code` a place from which Python can import the probes of one `folder` of archwright."""
    unwanted = shutil.ignore_patterns("__pycache__")
    for name in {*_COMMON, folder}:
        shutil.copytree(_SOURCE / name, code / PACKAGE / name, ignore=unwanted, dirs_exist_ok=True)
        for parent in Path(name).parents:
            (code / PACKAGE / parent / "__init__.py").touch()
    shutil.copyfile(_SOURCE / "environment/probes/start.py", code / "probes.py")


@contextmanager
def socket_folder() -> Iterator[Path]:
    """A private folder. A socket's path has about 100 bytes, which a user's TMPDIR may use up."""
    with tempfile.TemporaryDirectory(prefix="archwright-", dir="/tmp") as name:
        yield Path(name)


@contextmanager
def serving(path: Path, handler: Callable[..., socketserver.BaseRequestHandler]) -> Iterator[None]:
    """Answer each connection to the Unix socket `path` in a thread, during the block."""
    with _SocketServer(str(path), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


class _SocketServer(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 128


@contextmanager
def listening(folder: Path, handle: Handler) -> Iterator[dict[str, str]]:
    """Yield the variables with which a probe's events reach `handle`."""

    class EventConnection(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            with suppress(ConnectionError):
                if (line := self.rfile.readline()).endswith(b"\n"):
                    kind, fields = json.loads(line)
                    answer = handle(_reader(kind).validate_python(fields))
                    self.wfile.write(json.dumps(answer).encode() + b"\n")

    with serving(folder / "events", EventConnection):
        yield {ADDRESS_VARIABLE: str(folder / "events")}


@cache
def _reader(kind: str) -> TypeAdapter[ProbeEvent]:
    return TypeAdapter({each.__name__: each for each in ProbeEvent.__subclasses__()}[kind])


def run_probe(
    python: process.Argv,
    probe: Probe,
    *,
    env: Mapping[str, str],
    emulator: Emulator | None = None,
    cwd: Path | None = None,
    log: Path | None = None,
    timeout: float | None = None,
    kept: tuple[Path, Path] | None = None,
) -> tuple[process.Completed, Events]:
    """Run `probe` to its end. `python` may include options. An `emulator` adds to `env`.

    `kept` names a folder that `copy_probes` has filled and a file for the request, with which a
    person can run the probe again.
    """
    events = Events()
    with socket_folder() as folder, listening(folder, events.add) as variables:
        code, request = kept or (folder / "code", folder / "request.json")
        if not kept:
            copy_probes(code, probe.folder)
        run = emulator.run if emulator else process.run
        ended = run(
            probe.command(python, code, request),
            env={**env, **variables},
            cwd=cwd,
            log=log,
            timeout=timeout,
            check=False,
        )
    return ended, events
