"""Keeps the start and the end of a server's output in memory, for the day that it dies."""

import itertools
import re
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path

from archwright.core.files import staged
from archwright.core.secrets import MASK, is_secret_name, mask
from archwright.engine.arguments import with_config
from archwright.rehearse.masking import Masker

HEAD_BYTES = 200_000
TAIL_BYTES = 800_000
_LINE_BYTES = 30_000


def is_secret_variable(name: str, value: str) -> bool:
    return mask(f"{name}={value}").count(MASK) > value.count(MASK)


class ServerLog:
    def __init__(self, arguments: Sequence[str], variables: Mapping[str, str]) -> None:
        secrets = (
            f"--token={value}" if is_secret_name(name) else f"--url={value}"
            for name, value in variables.items()
            if is_secret_variable(name, value)
        )
        words = itertools.chain(*(option.words for option in with_config(arguments)))
        self._masked = Masker([*words, *secrets])
        self._head = bytearray()
        self._tail: deque[bytes] = deque()
        self._tail_size = self._dropped = 0
        self._unfinished: dict[int, bytes] = {}
        self._lock = threading.Lock()

    def add(self, stream: int, data: bytes) -> None:
        """Lines are kept whole or cut between words, so that no secret is left in halves."""
        with self._lock:
            *lines, rest = re.split(rb"[\r\n]", self._unfinished.get(stream, b"") + data)
            self._unfinished[stream] = rest[:_LINE_BYTES]
            for line in filter(None, lines):
                too_long = len(line) >= _LINE_BYTES
                self._keep((line[:_LINE_BYTES].rpartition(b" ")[0] if too_long else line) + b"\n")

    def _keep(self, line: bytes) -> None:
        if not self._tail and len(self._head) + len(line) <= HEAD_BYTES:
            self._head += line
            return
        self._tail.append(line)
        self._tail_size += len(line)
        while self._tail_size > TAIL_BYTES:
            self._tail_size -= len(self._tail.popleft())
            self._dropped += 1

    def routes(self) -> set[str]:
        """The paths that vLLM has said it serves."""
        with self._lock:
            return set(re.findall(r"Route: (\S+),", self._text()))

    def _text(self) -> str:
        gap = f"[{self._dropped:,} lines are left out]\n".encode() if self._dropped else b""
        return b"".join([self._head, gap, *self._tail]).decode(errors="replace")

    def text(self) -> str:
        """All that is kept, with secrets masked."""
        with self._lock:
            return self._masked(self._text())


def write_private(path: Path, text: str) -> None:
    """Write a file that only its owner can read."""
    with staged(path) as partial:
        partial.touch(0o600)
        partial.write_text(text, encoding="utf-8")
