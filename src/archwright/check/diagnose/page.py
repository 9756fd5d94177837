"""One block of a log in the three forms that rules search, and the way between them.

`raw` keeps the prefixes and `clean` has none; they have the same lines. `dense` is `clean` in lower
case without spaces, line ends, quotes and non-ASCII bytes. A phrase is the same there however it
was wrapped, joined, quoted or sprinkled with stray bytes.
"""

import re
import string
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate, pairwise

from archwright.check.diagnose.prefixes import AT_LINE_START
from archwright.check.diagnose.reading import cut_point

MARGIN_BYTES = 12 << 10
"""How much of each neighbouring block a page holds, as context."""

_LOWER = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())
_DROPPED = bytes([*range(0x21), *range(0x7F, 0x100), *b"'\"`\\"])
_STEP = 256
_SPLIT_SYMBOL = re.compile(rb"\b_Z\w*\n\w+$")
_DIGITS = re.compile(rb"\d")


def condense(text: bytes) -> bytes:
    return text.translate(_LOWER, _DROPPED)


class Page:
    def __init__(self, before: bytes, block: bytes, after: bytes, line: int, offset: int) -> None:
        """`line` and `offset` count the line feeds and dense bytes before `block`."""
        raw = (before, block, after)
        clean = [AT_LINE_START.sub(b"\n", part) for part in raw]
        dense = [condense(part) for part in clean]
        self.raw, self.clean, self.dense = (b"".join(form) for form in (raw, clean, dense))
        self.own = {
            name: (len(form[0]), len(form[0]) + len(form[1]))
            for name, form in (("raw", raw), ("clean", clean), ("dense", dense))
        }
        """The range of each form that is the block itself."""
        self.near_end = False
        self.offset = offset - len(dense[0])
        self._first_line = line - _line_feeds(before)

    @cached_property
    def raw_starts(self) -> list[int]:
        return _starts(self.raw)

    @cached_property
    def starts(self) -> list[int]:
        """Where each line of `clean` begins, and where one more would."""
        return _starts(self.clean)

    @cached_property
    def _dense_steps(self) -> list[int]:
        steps = range(0, len(self.clean), _STEP)
        return [0, *accumulate(len(condense(self.clean[at : at + _STEP])) for at in steps)]

    def to_dense(self, position: int) -> int:
        step = position // _STEP
        return self._dense_steps[step] + len(condense(self.clean[step * _STEP : position]))

    def to_clean(self, position: int) -> int:
        start = (bisect_right(self._dense_steps, position) - 1) * _STEP
        return start + bisect_right(range(start + 1, start + _STEP), position, key=self.to_dense)

    def from_raw(self, position: int) -> int:
        """Where in `clean` a position of `raw` is; one in a prefix gives the line's start."""
        index = bisect_right(self.raw_starts, position) - 1
        return max(
            self.starts[index], self.starts[index + 1] - self.raw_starts[index + 1] + position
        )

    def to_raw(self, position: int) -> int:
        after = self.index_at(position) + 1
        return self.raw_starts[after] - self.starts[after] + position

    def index_at(self, position: int) -> int:
        return bisect_right(self.starts, position) - 1

    def line(self, index: int, limit: int = 2000) -> bytes:
        if not 0 <= index < len(self.starts) - 1:
            return b""
        start = self.starts[index]
        return self.clean[start : min(self.starts[index + 1] - 1, start + limit)]

    def prefix(self, index: int) -> bytes:
        if not 0 <= index < len(self.starts) - 1:
            return b""
        start, end = self.raw_starts[index : index + 2]
        return self.raw[start : end - (self.starts[index + 1] - self.starts[index])]

    def number(self, index: int) -> int:
        """A line's number in the whole log, as `grep -n` counts."""
        redrawn = self.raw.count(b"\r", 0, self.raw_starts[index]) if self._redraws else 0
        return self._first_line + index - redrawn

    @cached_property
    def _redraws(self) -> bool:
        return b"\r" in self.raw

    @cached_property
    def _full_lines(self) -> tuple[set[int], bool]:
        """The longest lines if they could fill a terminal, and whether three or more differ."""
        if max(end - start for start, end in pairwise(self.raw_starts)) > 1000:
            return set(), False
        lines = self.raw.decode(errors="replace").split("\n")
        width = max(map(len, lines))
        full = {index for index, line in enumerate(lines) if len(line) == width >= 20}
        return full, len({_DIGITS.sub(b"", self.line(index)) for index in full}) > 2

    def continues(self, index: int) -> bool:
        """Whether a terminal broke this line off at its right edge."""
        full, several = self._full_lines
        if index not in full or self.prefix(index + 1) or not (rest := self.line(index + 1)):
            return False
        return several or bool(_SPLIT_SYMBOL.search(self.line(index) + b"\n" + rest))


def _starts(text: bytes) -> list[int]:
    return [0, *accumulate(len(line) + 1 for line in text.split(b"\n"))]


def _line_feeds(text: bytes) -> int:
    return text.count(b"\n") - text.count(b"\r")


def pages(blocks: Iterator[bytes]) -> Iterator[Page]:
    blocks = filter(None, blocks)
    before, block, following = b"", next(blocks), next(blocks, b"")
    line = offset = 0
    while block:
        beyond = next(blocks, b"")
        after = following[: cut_point(following, MARGIN_BYTES // 2, MARGIN_BYTES)]
        page = Page(before, block, after, line, offset)
        page.near_end = not beyond  # The last block may be very short.
        yield page
        line += _line_feeds(block)
        offset = page.offset + page.own["dense"][1]
        back = max(0, len(block) - MARGIN_BYTES)
        before = block[cut_point(block, back, back + MARGIN_BYTES // 2) :]
        block, following = following, beyond
