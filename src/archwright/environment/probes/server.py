"""Starts `vllm serve` on loopback, asks it things, and stops it."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

HOST = "127.0.0.1"
_STOP_SECONDS = 30


class ServerError(Exception):
    """The server ended, or refused a request."""


def ask(port: int, path: str, body: dict[str, Any] | None = None) -> Any:
    text = json.dumps(body) if body else None
    with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=1800)) as connection:
        connection.request(
            "POST" if body else "GET", path, text, {"Content-Type": "application/json"}
        )
        response = connection.getresponse()
        answer = response.read()
    if response.status != 200:
        raise ServerError(
            f"vLLM answered {response.status}: {answer[:400].decode(errors='replace')}"
        )
    return json.loads(answer) if answer.startswith(b"{") else None


@contextlib.contextmanager
def started(arguments: Sequence[str]) -> Iterator[int]:
    """Yield the port once the server is ready. `arguments` begin with the model."""
    with socket.socket() as free:
        free.bind((HOST, 0))
        port = free.getsockname()[1]
    os.environ.pop("VLLM_API_KEY", None)
    command = [sys.executable, str(Path(sys.executable).with_name("vllm")), "serve", *arguments]
    server = subprocess.Popen([*command, "--host", HOST, "--port", str(port)])
    try:
        while not _is_ready(port):
            if server.poll() is not None:
                raise ServerError(f"vLLM ended with status {server.returncode} before it was ready")
            time.sleep(0.2)
        yield port
    finally:
        server.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.wait(_STOP_SECONDS)
        server.kill()


def _is_ready(port: int) -> bool:
    with contextlib.suppress(OSError, http.client.HTTPException, ServerError):
        ask(port, "/health")
        return True
    return False
