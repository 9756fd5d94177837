"""Finds where a log shows progress after an error, which tells that the error was survived."""

import math
import re
from collections.abc import Callable
from functools import partial
from itertools import islice

from archwright.check.diagnose import prefixes
from archwright.check.diagnose.page import Page
from archwright.check.diagnose.rulebook import compiled, rulebook

MAX_IDLE_LINES = 50
"""How many lines of a process that is stopping or waiting we read on a page, at most."""

_INFO_LINE = rb"\bINFO(?: +[\d\[-]|:|\]| \w+\.py:)[^\n]{0,100}"
# What a process prints while it waits, or after it has failed.
_IDLE = re.compile(
    rb"(?i)shut|exit|terminat|abort|kill|clean|stop|cancel|clos|destroy|dump|signal|finished server"
    rb"|failed|broadcast block|autotun|throughput: 0\.0|http/1|(?:received|added) request|skipp"
)


class Progress:
    """The signs of progress on one page. Positions are in the dense text of the whole log."""

    def __init__(self, page: Page) -> None:
        self._page = page
        self._answers: dict[bytes | None, tuple[int, float]] = {}

    def of_run(self, offset: int) -> float:
        """The next step that needs every process, such as a finished start."""
        return self._remembered(None, offset, self._step)

    def of_process(self, process: bytes, offset: int) -> float:
        """The next ordinary INFO line of a process; for a nameless one, of any."""
        return self._remembered(process, offset, partial(self._info_line, process))

    def process_at(self, offset: float) -> bytes:
        page = self._page
        index = page.index_at(page.to_clean(int(offset) - page.offset))
        return prefixes.process_of(page.prefix(index))

    def _remembered(self, key: bytes | None, offset: int, find: Callable[[int], float]) -> float:
        asked, found = self._answers.get(key, (0, -1))
        if not asked <= offset < found:
            found = self._page.offset + find(max(0, offset + 1 - self._page.offset))
            self._answers[key] = offset, found
        return found

    def _step(self, at: int) -> float:
        match = rulebook().phrase("$onward").search(self._page.dense, at)
        return int(match.start()) if match else math.inf

    def _info_line(self, process: bytes, at: int) -> float:
        page = self._page
        if b"INFO" not in page.raw or process not in page.raw:
            return math.inf
        who = re.escape(process) + rb"(?:[^(\d\n][^(\n]{0,80})?" if process else b""
        pattern = compiled(who + _INFO_LINE)
        start = page.to_raw(page.to_clean(at)) if at else 0
        for match in islice(pattern.finditer(page.raw, start), MAX_IDLE_LINES):
            if not _IDLE.search(match[0]):
                return page.to_dense(page.from_raw(match.start()))
        return math.inf
