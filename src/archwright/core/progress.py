"""Progress events. Library code sends them; the command line shows them."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Event:
    kind: Literal["start", "finish", "advance", "note"]
    text: str
    seconds: float | None = None
    """Time taken for `finish`; estimated time left for `advance`."""
    done: int = 0
    total: int = 0


_listeners: list[Callable[[Event], None]] = []


@contextmanager
def listening(listener: Callable[[Event], None]) -> Iterator[None]:
    """Send events from every thread to `listener` during the block."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def _send(event: Event) -> None:
    for listener in list(_listeners):
        listener(event)


@contextmanager
def step(text: str) -> Iterator[None]:
    """A named, timed stage of the work."""
    started = time.monotonic()
    _send(Event("start", text))
    yield
    _send(Event("finish", text, time.monotonic() - started))


def advance(text: str, done: int, total: int, seconds_left: float | None = None) -> None:
    _send(Event("advance", text, seconds_left, done, total))


def note(text: str) -> None:
    _send(Event("note", text))
