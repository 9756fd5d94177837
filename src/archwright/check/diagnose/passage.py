"""The message around a match, as a person would read it."""

import re
from dataclasses import dataclass

from archwright.check.diagnose import prefixes
from archwright.check.diagnose.page import Page

REACH = 2000
"""How far from a match, in bytes, we read within one line."""

_SOURCE_CODE = re.compile(
    rb"""\s*(?:raise |assert |except |(?:logger|warnings)\.\w+\(|f?"|\d* *\| |-*> *\d+ )"""
)
_FRAME = re.compile(rb"""\s*(?:File .{1,300}, line \d+|FAILED: )""")
_EXCEPTION = re.compile(rb"[\w.]*(?:Error|Exception)\b")
_IN_TRACEBACK = re.compile(rb"\s|Traceback \(|future: <|handle: <")
_CHAIN = re.compile(rb"During handling of the above|The above exception was")
SIDE_TASK = re.compile(
    rb"Exception (?:in thread|ignored|in callback)|exception was never retrieved|--- Logging error"
)
RUNS_MODEL = re.compile(
    rb"vllm/(?:v1/worker/|v1/engine/core\.|model_executor/|models/)\S+, line \d+, in "
    rb"(?!__del__|shutdown)|OutOfMemoryError"
)


@dataclass(frozen=True)
class Passage:
    index: int
    """The index of the line on its page."""
    before: bytes
    """The message up to the match."""
    rest: bytes
    """The message from the match on."""
    end: int
    """Where the message ends in the page's clean text."""
    prefix: bytes
    quiet: bool
    """Whether it is logged below the level of an error, or is source code in a traceback."""

    @property
    def text(self) -> bytes:
        return self.before + self.rest

    @property
    def process(self) -> bytes:
        return prefixes.process_of(self.prefix)


def passage_at(page: Page, start: int, end: int) -> Passage:
    """The message that holds `page.clean[start:end]`, unwrapped and without its neighbours."""
    index = first = page.index_at(start)
    left, right = page.starts[index], page.starts[index + 1] - 1
    left, right = max(left, start - REACH), min(right, start + REACH)
    wrapped = b""
    while (
        first > index - 8 and page.continues(first - 1) and not _EXCEPTION.match(page.line(first))
    ):
        first -= 1
        wrapped = page.line(first) + wrapped
    prefix = page.prefix(first)

    markers = list(prefixes.WITHIN_LINE.finditer(page.clean, left, right))
    # Where lines have run together, a line without a prefix seems to have its predecessor's.
    run_on = len(markers) + prefixes.has_level(prefix) > 1
    for marker in markers:
        if marker.end() <= start:
            left, prefix, wrapped = marker.end(), marker[0], b""
        elif marker.start() >= end:
            right = marker.start()
            break

    before, rest = wrapped + page.clean[left:start], page.clean[start:right]
    last = index
    while right == page.starts[last + 1] - 1 < len(page.clean) and last < index + 8:
        broken = page.continues(last)
        if not broken and end <= right + 1:
            break
        last += 1
        line = page.line(last)
        rest += line if broken else b" " + line.lstrip()
        right = page.starts[last] + len(line)

    warns = prefixes.warns(before) and right - left < 1000
    quiet = prefixes.is_quiet(prefix) or warns or bool(_SOURCE_CODE.match(before + rest))
    return Passage(index, before, rest, right, prefix, quiet and not run_on)


def origin(page: Page, passage: Passage) -> list[int]:
    """The traceback frame or failed build step that leads up to a passage, and its `assert`."""
    asserted: list[int] = []
    for index in range(passage.index - 1, max(-1, passage.index - 25), -1):
        line = page.line(index, 400)
        if prefixes.process_of(page.prefix(index)) == passage.process:
            if _FRAME.match(line):
                return [index, *asserted[-1:]]
            if _EXCEPTION.match(line):
                break
            if line.lstrip().startswith(b"assert "):
                asserted.append(index)
    return []


def in_side_task(page: Page, passage: Passage) -> bool:
    """Whether a passage is in the traceback of a thread, callback or destructor.

    A thread that runs or feeds the model is no side task: the engine cannot do without it.
    """
    process, chained = passage.process, False
    for index in range(passage.index, max(-1, passage.index - 200), -1):
        line = page.line(index, 200)
        if line.strip() and prefixes.process_of(page.prefix(index)) == process:
            if RUNS_MODEL.search(line):
                break
            if SIDE_TASK.search(line):
                return True
            may_be_any = chained or index == passage.index
            chained = bool(_CHAIN.match(line))
            if not (may_be_any or chained or _IN_TRACEBACK.match(line)):
                break
    return False


def following(page: Page, passage: Passage, count: int) -> list[int]:
    """The next lines that the same process printed, blank ones left out."""
    first = page.index_at(passage.end) + 1
    return [
        index
        for index in range(first, min(first + 8 * count, len(page.starts) - 1))
        if page.line(index, 400).strip()
        and prefixes.process_of(page.prefix(index)) in (passage.process, b"")
    ][:count]
