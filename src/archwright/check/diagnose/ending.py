"""The last lines of a log that are worth reading, for when no rule explains it."""

import re

from archwright.check.diagnose import prefixes
from archwright.check.diagnose.hits import Line, line_at
from archwright.check.diagnose.page import Page, condense
from archwright.check.diagnose.rulebook import rulebook

LINES_READ = 200
LINES_SHOWN = 5

_WORDS = re.compile(rb"[A-Za-z]{2}")
_DIGITS = re.compile(rb"\d+")
_ALARM = re.compile(
    rb"(?i)(?:^|[\s\[:=])(?:errors?|fail(?:ed|ure|s)?|fatal|panic|denied|refused|cannot|can't"
    rb"|could not|unable to|not found|no such|invalid|unsupported|timed out|crash(?:ed)?)"
    rb"(?:$|[\s\].,!]|:(?! 0))"
)


def _last(page: Page) -> list[int]:
    """The indexes of the last lines that have words, the last first."""
    end = page.index_at(len(page.clean.rstrip()))
    indexes = range(end, max(-1, end - LINES_READ), -1)
    return [index for index in indexes if _WORDS.search(page.line(index))]


def alarms(page: Page) -> list[Line]:
    """Lines after the last progress that sound like a failure, and that no rule knows."""
    book, found = rulebook(), []
    for index in _last(page):
        text = page.line(index)
        dense, whole = condense(text), page.prefix(index) + text
        if book.phrase("$onward").search(dense):
            break
        if _ALARM.search(text) and not (prefixes.is_quiet(whole) or prefixes.warns(text)):
            rules = [rule for rule, _ in book.matchers["dense"].matching(dense)]
            rules += [rule for rule, _ in book.matchers["clean"].matching(text)]
            # Lines that are indented continue a message, and so do those of a side thread.
            if not (rules or text[:1].isspace() or book.phrase("$quoted").search(dense)):
                found.append(line_at(page, index))
    return found


def last_lines(page: Page) -> list[Line]:
    """The alarming lines and the very last one, with repeats left out."""
    ending = [line_at(page, index) for index in _last(page)]
    unique: dict[bytes, Line] = {}
    for line in [*ending[:1], *alarms(page), *ending]:
        unique.setdefault(_DIGITS.sub(b"", line.text), line)
    return sorted([*unique.values()][:LINES_SHOWN], key=lambda line: line.number)
