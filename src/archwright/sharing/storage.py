"""Results by key in Redis or S3. A cache that fails is dropped for the rest of the build."""

import threading
import time
from collections.abc import Mapping

from archwright.core import progress
from archwright.sharing.sccache import SccacheUnreachableError, Server

_ANSWER_SECONDS = 45
_CONNECTIONS = 8


class Storage:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self.working = True
        self._server = Server()
        self._turns = threading.Semaphore(_CONNECTIONS)
        try:
            self._server.start(variables, {})
        except SccacheUnreachableError as error:
            self._drop(error)

    def get(self, key: str) -> bytes | None:
        return self._exchange(key, None)

    def put(self, key: str, result: bytes) -> None:
        self._exchange(key, result)

    def close(self) -> tuple[int, int]:
        """Wait for the uploads, and return how many were stored and how many were refused."""
        stored = refused = 0
        deadline = time.monotonic() + _ANSWER_SECONDS
        try:
            while self.working and time.monotonic() < deadline:
                counts = self._server.query("--show-stats", "--stats-format=json")["stats"]
                stored, refused = counts["cache_writes"], counts["cache_write_errors"]
                if stored + refused >= sum(counts["cache_misses"]["counts"].values()):
                    break
                time.sleep(0.2)
        except SccacheUnreachableError:
            self.working = False
        finally:
            self._server.close()
        return stored, refused

    def _exchange(self, key: str, offered: bytes | None) -> bytes | None:
        with self._turns:
            try:
                if self.working:
                    return self._server.exchange(f"{key}\n".encode(), _ANSWER_SECONDS, offered)
            except SccacheUnreachableError as error:
                self._drop(error)
        return None

    def _drop(self, error: SccacheUnreachableError) -> None:
        if self.working:
            self.working = False
            progress.note(f"going on without the shared cache: {error.message}")
