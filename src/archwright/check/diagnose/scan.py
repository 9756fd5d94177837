"""Collects what the rules match, within a fixed budget of time and memory."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from archwright.check.diagnose.page import Page, condense
from archwright.check.diagnose.passage import Passage, following, origin, passage_at
from archwright.check.diagnose.rulebook import FORMS, NEAR, Form, Rule, rulebook

# Looking at a match costs far more than finding it. All rules share one budget of looks; when that
# is spent each rule still has a few, and again a few for the end of the log.
SHARED_LOOKS = 12_000
OWN_LOOKS = 6
PAGE_LOOKS = 10
KEPT_PER_RULE = 24

_NUMBERS = re.compile(rb"0x[0-9a-f]+|\d+")


@dataclass(frozen=True)
class Line:
    number: int
    text: bytes
    focus: int = 0
    """Where in the text the match is."""


@dataclass
class Hit:
    """The first of any number of equal messages."""

    rule: Rule
    offset: int
    """In the dense text of the whole log."""
    line: Line
    quiet: bool
    run: int
    """Where the last successful start before it is."""
    served: int
    """Where the last sign of health before it is."""
    origin: Line | None
    sequel: list[Line]
    message: bytes
    """Dense, as are the next three."""
    ahead: bytes
    """What follows the message."""
    left: bytes
    right: bytes
    """What stands before the match, and from it on."""
    mentions: set[str]
    """The rules that match in the same message."""
    processes: set[bytes] = field(default_factory=set)


@dataclass
class Found:
    hits: list[Hit]
    healthy_at: int
    """Where the last sign of health is, or -1."""
    empty: bool
    sampled: bool
    """Whether some matches were passed over."""


def begins_in(phrase: Any, message: bytes, ahead: bytes) -> bool:
    """Whether a phrase begins in a message, even if it ends on a later line."""
    match = phrase.search(message + ahead)
    return bool(match) and match.start() < len(message)


class _Signs:
    """Where a log last showed one of some literal phrases."""

    def __init__(self, term: str) -> None:
        self._phrases = [condense(text.encode()) for text in rulebook().terms[term].split("|")]
        self._present = self._phrases
        self.last = -1

    def before(self, page: Page, position: int) -> int:
        found = max(page.dense.rfind(phrase, 0, position) for phrase in self._present)
        return page.offset + found if found >= 0 else self.last

    def enter(self, page: Page) -> None:
        self._present = [text for text in self._phrases if text in page.dense] or [b"\0"]

    def leave(self, page: Page) -> None:
        self.last = self.before(page, page.own["dense"][1])


class _Scanner:
    def __init__(self) -> None:
        self.book = rulebook()
        self.hits: dict[tuple[str, bytes, bool, int], Hit] = {}
        self.started, self.healthy = _Signs("started"), _Signs("healthy")
        self.sampled = False
        self._shared = SHARED_LOOKS
        self._own: Counter[str] = Counter()
        self._kept: Counter[tuple[str, bool]] = Counter()

    def read(self, page: Page) -> None:
        if page.last:
            self._own.clear()
            self._kept.clear()
        self.started.enter(page)
        self.healthy.enter(page)
        for form in FORMS:
            text = getattr(page, form)
            for rule, pattern in self.book.matchers[form].matching(text):
                if not self._done(rule) and self._spend(rule, PAGE_LOOKS):
                    self._search(page, form, rule, pattern)
        self.started.leave(page)
        self.healthy.leave(page)

    def _done(self, rule: Rule) -> bool:
        if rule.role == "fact":
            return self._kept[rule.id, False] + self._kept[rule.id, True] > 0
        return self._kept[rule.id, False] >= (4 if rule.role == "trace" else KEPT_PER_RULE)

    def _spend(self, rule: Rule, looks: int) -> bool:
        if self._shared > 0:
            self._shared -= looks
            return True
        self._own[rule.id] += 1
        self.sampled = True
        return self._own[rule.id] <= OWN_LOOKS

    def _search(self, page: Page, form: Form, rule: Rule, pattern: Any) -> None:
        first, last = page.own[form]
        for match in pattern.finditer(getattr(page, form), first):
            if match.start() >= last or self._done(rule) or not self._spend(rule, 1):
                return
            start, end = match.span()
            if form == "dense":
                start, end = page.to_clean(start), page.to_clean(end - 1) + 1
            elif form == "raw":
                start = end = page.starts[bisect_right(page.raw_starts, end - 1) - 1]
            else:
                start += len(match[0]) - len(match[0].lstrip())
            self._look(page, rule, passage_at(page, start, end), page.to_dense(start))

    def _look(self, page: Page, rule: Rule, passage: Passage, at: int) -> None:
        if passage.quiet and rule.role in ("error", "trace"):
            return
        # In lines that have run together, only what is close by belongs to the message.
        left, right = condense(passage.before[-400:]), condense(passage.rest[:400])
        message, ahead = left + right, page.dense[at + len(right) :][:400]
        if rule.role != "fact" and self.book.phrase("$quoted").search(condense(passage.before)):
            return
        if rule.unless and begins_in(self.book.phrase(rule.unless), message, ahead):
            return
        quiet = passage.quiet and not self.book.phrase("$grave").search(message)
        run = self.started.before(page, at)
        gist = _NUMBERS.sub(b"", right[:60]) if rule.role in ("error", "trace") else right[:80]
        key = (rule.id, gist, quiet, run)
        if key not in self.hits:
            if self._kept[rule.id, quiet] >= KEPT_PER_RULE:
                return
            self._kept[rule.id, quiet] += 1
            self._shared -= PAGE_LOOKS
            frame = origin(page, passage)
            self.hits[key] = Hit(
                rule=rule,
                offset=page.offset + at,
                line=Line(page.number(passage.index), passage.text, len(passage.before)),
                quiet=quiet,
                run=run,
                served=self.healthy.before(page, at),
                origin=None if frame is None else _line(page, frame),
                sequel=[_line(page, index) for index in following(page, passage, 4)],
                message=message,
                ahead=ahead,
                left=page.dense[max(0, at - NEAR) : at],
                right=page.dense[at : at + NEAR],
                mentions=self._mentions(passage, message, ahead),
            )
        self.hits[key].processes.add(passage.process)

    def _mentions(self, passage: Passage, message: bytes, ahead: bytes) -> set[str]:
        if message.endswith(b":"):
            message, ahead = message + ahead[:20], ahead[20:]
        phrases = self.book.matchers["dense"].matching(message + ahead)
        lines = self.book.matchers["clean"].matching(passage.before[-400:] + passage.rest[:400])
        return {rule.id for rule, pattern in phrases if begins_in(pattern, message, ahead)} | {
            rule.id for rule, _ in lines
        }


def _line(page: Page, index: int) -> Line:
    return Line(page.number(index), page.line(index))


def collect(pages: Iterable[Page]) -> Found:
    scanner = _Scanner()
    empty = True
    for page in pages:
        scanner.read(page)
        empty = empty and not page.raw.strip()
    hits = sorted(scanner.hits.values(), key=lambda hit: hit.offset)
    return Found(hits, scanner.healthy.last, empty, scanner.sampled)
