"""Reads the frames of the traceback that belongs to an error."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

from archwright.check.diagnose.excerpts import decoded
from archwright.check.diagnose.hits import Hit, Line, line_at
from archwright.check.diagnose.page import Page
from archwright.check.diagnose.prefixes import process_of

_FRAME = re.compile(r"""File[ \\"]{1,3}([^"\n]{1,300}\.py)\W{1,4}line \d+,? in ([\w<>]+)""")
_DENSE_FRAME = re.compile(r"file([\w./+-]{1,300}\.py),line\d")
_NATIVE = re.compile(r"\bcsrc/[\w./-]{1,200}\.(?:cuh?|[ch]pp|h|inl)\b")
_START = re.compile(rb"Traceback \(")
_THREAD = re.compile(rb"Thread 0x")
_CHAINED = re.compile(rb"During handling|direct cause")
# These only carry out what their caller asked for.
_RUNTIME = re.compile(r"(?:^|/)(?:torch|triton|ray|pydantic|python3[.\d]*|\.cache)/")


@dataclass(frozen=True)
class Frame:
    path: str
    """The path within its package, such as `vllm/config/model.py`."""
    function: str
    statement: str
    line: Line

    @property
    def in_vllm(self) -> bool:
        return self.path.startswith("vllm/")

    def __str__(self) -> str:
        return f"{self.path}:{self.function}".removesuffix(":")


def _within_package(path: str) -> str | None:
    path = path.rpartition("-packages/")[2]
    _, vllm, rest = f"/{path}".rpartition("/vllm/")
    if vllm and not re.search(r"/python3[.\d]*/|\.cache/", path):
        return f"vllm/{rest}"
    return None if _RUNTIME.search(path) and "transformers_modules" not in path else path


def _frames(page: Page, indexes: list[int]) -> Iterator[Frame]:
    for at, index in enumerate(indexes):
        following = b"".join(page.line(one, 300) for one in indexes[at + 1 : at + 2])
        statement = decoded(following).strip() if following[:2].isspace() else ""
        for found in _FRAME.finditer(decoded(page.line(index))):
            if path := _within_package(found[1]):
                code = "" if _FRAME.search(statement) else statement
                yield Frame(path, found[2], code, line_at(page, index))


def _own(page: Page, indexes: range, process: bytes) -> list[int]:
    return [index for index in indexes if process_of(page.prefix(index)) == process]


def _until(end: re.Pattern[bytes], page: Page, indexes: list[int]) -> list[int]:
    return [*takewhile(lambda index: not end.match(page.line(index, 200).strip()), indexes)]


def _unwrapped(hit: Hit) -> list[Frame]:
    """The frames just before an error, in a log whose lines were wrapped or run together."""
    text = re.split(r"traceback\(|error:(?=.{40})", hit.left.decode())[-1]
    found = [*_DENSE_FRAME.finditer(text)][::-1]
    paths = [_within_package(one[1]) for one in found if found[0].end() > len(text) - 400]
    return [Frame(path, "", "", hit.line) for path in paths if path and path.startswith("vllm/")]


def stack_of(hit: Hit) -> list[Frame]:
    """The frames around an error, innermost first, without those of torch, Triton and Python."""
    text, first_line, index = hit.surroundings
    page = Page(b"", text, b"", first_line, 0)
    above = _own(page, range(index - 1, -1, -1), hit.process) if hit.origin else []
    rest = range(index + 1, len(page.starts) - 1)
    below = _own(page, rest, hit.process) if hit.process else [*rest]
    native = [Frame(path, "", "", hit.line) for path in _NATIVE.findall(decoded(hit.line.text))]
    inner = [*_frames(page, _until(_START, page, above)[::-1])][::-1]
    if not any(frame.in_vllm for frame in inner):
        inner = _unwrapped(hit) or inner
    # Dynamo prints the model's frames after the error. So does a crash, innermost first.
    sequel = _until(_START, page, below)
    said = b"".join(page.line(one) for one in [index, *sequel])
    if b"from user code" in said:
        inner[:0] = [*_frames(page, sequel)][::-1]
    elif b"most recent call first" in said or b"Fatal Python error" in said:
        current = [at for at, one in enumerate(sequel) if b"Current thread" in page.line(one)]
        inner[:0] = _frames(page, _until(_THREAD, page, sequel[min(current, default=0) :]))
    elif (_CHAINED.search(said) or hit.rule.late) and not any(frame.in_vllm for frame in inner):
        inner += [*_frames(page, _until(_START, page, below[len(sequel) + 1 :]))][::-1]
    return [*native, *inner]
