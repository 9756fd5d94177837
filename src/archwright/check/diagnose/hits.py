"""A message that a rule matched, with what surrounds it."""

import re
from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Any

from archwright.check.diagnose import prefixes
from archwright.check.diagnose.page import Page, condense
from archwright.check.diagnose.passage import Passage, following, origin, passage_at
from archwright.check.diagnose.rulebook import FAULTS, NEAR, Form, Rule, rulebook

_ABOVE, _BELOW = 32 << 10, 8 << 10
_ANOTHER = re.compile(rb"[\w.]*error:|traceback\(")
_NUMBERS = re.compile(rb"0x[0-9a-f]+|\d+")


@dataclass(frozen=True)
class Line:
    number: int
    text: bytes
    focus: int = 0
    """Where in the text the match is."""


@dataclass(eq=False)
class Hit:
    """The first of any number of equal messages."""

    rule: Rule
    offset: int
    """The position of the match in the dense text of the whole log."""
    line: Line
    process: bytes
    """The process that the line names, or nothing."""
    logged: bool
    """Whether a logger printed it, with a level."""
    origin: list[Line]
    """The frame or build step that leads up to it, and a failed assertion."""
    sequel: list[Line]
    surroundings: tuple[bytes, int, int]
    """The raw text around a fault, the number of its first line, and the fault's index in it."""
    message: bytes
    """The message in dense form, which the next three fields have too."""
    ahead: bytes
    """What follows the message."""
    left: bytes
    right: bytes
    """What stands before the match, and from it on."""
    mentions: set[str]
    """The rules that match in the same message."""
    quiet: bool = False
    """Whether it was logged below the level of an error, or raised in a side thread."""
    run: int = -1
    """Where the last start before it is."""
    resumed: float = float("inf")
    """Where the log first shows progress after it."""
    outlived: bool = False
    """Whether its own process showed progress after it."""
    processes: set[bytes] = field(default_factory=set)


def begins_in(phrase: Any, message: bytes, ahead: bytes) -> bool:
    """Whether a phrase begins in a message, even if it ends on a later line."""
    match = phrase.search(message + ahead)
    return bool(match) and match.start() < len(message)


def line_at(page: Page, index: int) -> Line:
    return Line(page.number(index), page.line(index))


class Sighting:
    """One match. It costs far less than a hit, which is made only for a new message."""

    def __init__(self, page: Page, rule: Rule, form: Form, span: tuple[int, int]) -> None:
        start, end = span
        if form == "dense":
            start, end = page.to_clean(start), page.to_clean(end - 1) + 1
        elif form == "raw":
            start = end = page.from_raw(end - 1)
        else:
            start = end - len(page.clean[start:end].lstrip())
        self.page, self.rule, self.start = page, rule, start
        self.passage: Passage = passage_at(page, start, end)
        self.at = page.to_dense(start)
        # In lines that have run together, only what is close by belongs to the message.
        right = condense(self.passage.rest[:400])
        self.message = condense(self.passage.before[-400:]) + right
        self.ahead = page.dense[self.at + len(right) :][:400]
        unexplained = rule.role in ("error", "trace")
        self.gist = _NUMBERS.sub(b"", right[:60]) if unexplained else right[:80]

    def counts(self) -> bool:
        """A match does not count in a request's text, or where the rule's `unless` holds."""
        phrase, rule = rulebook().phrase, self.rule
        before = condense(self.passage.before)
        quoted = phrase("$quoted").search(before) and not phrase("$grave").search(before[-80:])
        if quoted and rule.role != "silent":
            return False
        return not (rule.unless and begins_in(phrase(rule.unless), self.message, self.ahead))

    def to_hit(self) -> Hit:
        page, passage = self.page, self.passage
        return Hit(
            rule=self.rule,
            offset=page.offset + self.at,
            line=Line(page.number(passage.index), passage.text, len(passage.before)),
            process=passage.process,
            logged=prefixes.has_level(passage.prefix),
            origin=[line_at(page, index) for index in origin(page, passage)],
            sequel=[line_at(page, index) for index in following(page, passage, 4)],
            surroundings=self._surroundings() if self.rule.role in FAULTS else (b"", 0, 0),
            message=self.message,
            ahead=self.ahead,
            left=page.dense[max(0, self.at - NEAR) : self.at],
            right=page.dense[self.at : self.at + NEAR],
            mentions=self._mentions(),
            processes={passage.process},
        )

    def _surroundings(self) -> tuple[bytes, int, int]:
        page, index = self.page, self.passage.index
        at = page.raw_starts[index]
        first = bisect_left(page.raw_starts, at - _ABOVE)
        text = b"\n" + page.raw[page.raw_starts[first] : at + _BELOW]
        return text, page.number(first) - 1, index - first + 1

    def _mentions(self) -> set[str]:
        message, ahead, matchers = self.message, self.ahead, rulebook().matchers
        if message.endswith(b":") and not _ANOTHER.match(ahead):
            message, ahead = message + ahead[:20], ahead[20:]
        phrases = matchers["dense"].matching(message + ahead)
        lines = matchers["clean"].matching(self.passage.before[-400:] + self.passage.rest[:400])
        return {rule.id for rule, pattern in phrases if begins_in(pattern, message, ahead)} | {
            rule.id for rule, _ in lines
        }
