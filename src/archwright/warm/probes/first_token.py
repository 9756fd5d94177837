"""Starts vLLM on loopback, times its first token, samples a few more, and stops it."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

HOST = "127.0.0.1"
SAMPLINGS: list[dict[str, Any]] = [
    {"temperature": 0.8, "top_p": 0.9, "top_k": 20, "max_tokens": 1},
    {"temperature": 0.8, "top_p": 0.9, "max_tokens": 8},
    {"temperature": 0.8, "top_k": 20, "max_tokens": 8},
    {"temperature": 0, "max_tokens": 8},
]


def ask(port: int, path: str, body: dict[str, Any] | None = None) -> tuple[int, bytes]:
    text = json.dumps(body) if body else None
    headers = {"Content-Type": "application/json"}
    with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=1800)) as connection:
        connection.request("POST" if body else "GET", path, text, headers)
        response = connection.getresponse()
        return response.status, response.read()


def wait_until_ready(server: subprocess.Popen[bytes], port: int) -> None:
    while server.poll() is None:
        with contextlib.suppress(OSError, http.client.HTTPException):
            if ask(port, "/health")[0] == 200:
                return
        time.sleep(0.2)
    raise RuntimeError(f"vLLM ended with status {server.returncode} before it was ready")


def time_first_token(arguments: list[str]) -> dict[str, float]:
    """`arguments` are those after `vllm`."""
    with socket.socket() as free:
        free.bind((HOST, 0))
        port = free.getsockname()[1]
    vllm = [sys.executable, str(Path(sys.executable).with_name("vllm"))]
    os.environ.pop("VLLM_API_KEY", None)
    started = time.monotonic()
    server = subprocess.Popen([*vllm, *arguments, "--host", HOST, "--port", str(port)])
    try:
        wait_until_ready(server, port)
        times = {"ready": time.monotonic() - started}
        for sampling in SAMPLINGS:
            status, answer = ask(
                port, "/v1/completions", {"prompt": "One, two, three,", **sampling}
            )
            if status != 200:
                raise RuntimeError(f"vLLM answered {status}: {answer.decode(errors='replace')}")
            times.setdefault("first_token", time.monotonic() - started)
        return times
    finally:
        server.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.wait(30)
        server.kill()
