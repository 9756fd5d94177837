"""The address that a server listens on: whether it is free, and whether the server answers."""

import errno
import os
import socket
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from archwright.core.errors import ArchwrightError, InputError
from archwright.engine.settings import LOOPBACK

USUAL_PORT = 8000
_EVERYWHERE = {"0.0.0.0": LOOPBACK, "::": "::1"}


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    file: str | None = None
    """A Unix socket, which takes the place of the host and the port."""
    scheme: str = "http"

    def __str__(self) -> str:
        return f"unix:{self.file}" if self.file else self._url(self.host)

    @property
    def claim(self) -> str:
        """What two servers cannot both have."""
        return str(Path(self.file).absolute()) if self.file else f"port {self.port}"

    @property
    def local_url(self) -> str:
        """The URL for a client on this machine."""
        return f"{self.scheme}://localhost" if self.file else self._url(self._local_host)

    @property
    def _local_host(self) -> str:
        return _EVERYWHERE.get(self.host, self.host)

    def _url(self, host: str) -> str:
        return f"{self.scheme}://{f'[{host}]' if ':' in host else host}:{self.port}"

    def _socket(self) -> socket.socket:
        inet = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        return socket.socket(socket.AF_UNIX if self.file else inet)

    def require_free(self) -> None:
        """Raise unless vLLM could listen here. A socket file that nobody holds is deleted."""
        try:
            taken = self._file_is_taken(Path(self.file)) if self.file else self._port_is_taken()
        except (OSError, UnicodeError, TypeError) as error:
            # An address may be yet to come, as it is early in a boot.
            absent = getattr(error, "errno", None) in (errno.EADDRNOTAVAIL, socket.EAI_AGAIN)
            raise (ArchwrightError if absent else InputError)(
                f"cannot listen on {self}: {getattr(error, 'strerror', error)}",
                fix="Check --uds." if self.file else "Check --host and --port.",
            ) from None
        if taken:
            other = "--uds" if self.file else f"--port, such as {self.port % 65535 + 1}"
            raise InputError(
                f"{self.claim} is already in use",
                fix=f"Stop the program that has it, or pass another {other}.",
            )

    def _port_is_taken(self) -> bool:
        if self._binds(reusing=False):
            return False
        if not self._binds(reusing=True):
            return True
        # Either a closed connection lingers, or another vLLM has bound the port and is still
        # loading. Linux lists only the first.
        ports = (each.laddr.port for each in psutil.net_connections("tcp") if each.laddr)
        return self.port not in ports and not self._binds(reusing=False)

    def _binds(self, *, reusing: bool) -> bool:
        with self._socket() as trial:
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, reusing)
            try:
                trial.bind((self.host, self.port))
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
                return False
        return True

    def _file_is_taken(self, path: Path) -> bool:
        if path.is_socket():
            # A datagram is refused by a dead socket, but is the wrong type for a live one, even
            # for one that does not listen yet. vLLM leaves its file behind.
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as trial:
                if trial.connect_ex(str(path)) != errno.ECONNREFUSED:
                    return True
        elif os.path.lexists(path):
            return True
        path.unlink(missing_ok=True)
        with self._socket() as trial:
            trial.bind(str(path))
        path.unlink()
        return False

    def is_served_by(self, pid: int) -> bool:
        """Whether this process, or one that it started, listens here and is healthy."""
        with suppress(OSError, psutil.Error), self._socket() as client:
            client.settimeout(5)
            client.connect(self.file or (self._local_host, self.port))
            server = psutil.Process(pid)
            family = [server, *server.children(recursive=True)]
            if not any(self._is_held_by(each, client) for each in family):
                return False
            # vLLM listens only once it is ready, so TLS and gRPC need no client of ours.
            if self.scheme != "http":
                return True
            client.sendall(b"GET /health HTTP/1.0\r\nHost: localhost\r\n\r\n")
            with client.makefile("rb") as reply:
                return reply.readline(100).partition(b" ")[2][:1] in (b"2", b"3", b"4")
        return False

    def _is_held_by(self, process: psutil.Process, client: socket.socket) -> bool:
        if self.file:  # The first field of the peer's credentials is its process.
            return client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED) == process.pid
        with suppress(psutil.Error):
            listening = (c for c in process.net_connections() if c.status == psutil.CONN_LISTEN)
            return any(each.laddr.port == self.port for each in listening)
        return False


def endpoint_of(options: Mapping[str, Any]) -> Endpoint | None:
    """None for a server that takes no requests, or whose port Linux will choose."""
    if options.get("headless"):
        return None
    port = str(options.get("port", USUAL_PORT)).strip()
    if not (port.isdecimal() and len(port) < 6 and int(port) < 65536):
        raise InputError(f"--port must be a number up to 65535, not {port[:40]!r}")
    secure = options.get("ssl-certfile")
    scheme = "grpc" if options.get("grpc") else "https" if secure else "http"
    file = str(options["uds"]) if options.get("uds") else None
    host = str(options.get("host", LOOPBACK)) or "0.0.0.0"
    return Endpoint(host, int(port), file, scheme) if file or int(port) else None
