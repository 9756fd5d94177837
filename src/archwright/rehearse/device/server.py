"""Serves a virtual GPU on a Unix socket: a line for each request, and one for its answer."""

import socketserver
import threading
import time
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from archwright.environment.probing import serving
from archwright.rehearse.device.gpu import Device, Process


class DeviceServer:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.last_request = time.monotonic()
        self._lock = threading.Lock()

    def at(self, path: Path) -> AbstractContextManager[None]:
        serve = self._serve

        class DeviceConnection(socketserver.StreamRequestHandler):
            def handle(self) -> None:
                serve(self)

        return serving(path, DeviceConnection)

    def _serve(self, connection: socketserver.StreamRequestHandler) -> None:
        device, process = self.device, Process()
        with self._lock:
            device.processes.append(process)
        try:
            with suppress(ConnectionError):
                for line in connection.rfile:
                    if line.endswith(b"\n"):
                        words = line.decode(errors="replace")[:-1].split(" ")
                        self._answer(connection, process, *words)
        except Exception as error:
            device.trace.fall_short(f"the virtual GPU failed with {error!r}")
        finally:
            with self._lock:
                device.processes[:] = [each for each in device.processes if each is not process]

    def _answer(
        self,
        connection: socketserver.StreamRequestHandler,
        process: Process,
        request: str,
        *words: str,
    ) -> None:
        arguments: tuple[str | bytes, ...] = words
        if request == "module":
            arguments = (connection.rfile.read(int(words[0])), " ".join(words[1:]))
        with self._lock:
            self.last_request = time.monotonic()
            known = process.fault
            answer = getattr(self.device, request)(process, *arguments)
        if answer is not None:
            text = " ".join(map(str, answer)) if isinstance(answer, tuple) else answer
            connection.wfile.write(f"{'' if process.fault is known else '!'}{text}\n".encode())
