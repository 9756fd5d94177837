"""Progress events. Library code sends them; the command line shows them."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Event:
    kind: Literal["start", "finish", "advance", "stage", "note"]
    text: str
    seconds: float | None = None
    """Time taken for `finish`; estimated time left for `advance`."""
    done: int = 0
    total: int = 0


@dataclass(frozen=True)
class Count:
    """How many of a step's jobs are done."""

    done: int
    total: int
    ends: float | None
    """When all are expected to be, by `time.monotonic`."""

    @property
    def seconds_left(self) -> float | None:
        return self.ends and self.ends - time.monotonic()


class Transfer:
    """The bytes that have arrived, of one file or of several."""

    def __init__(self, total: int | None) -> None:
        self.total, self.done = total, 0
        self._samples = deque([(time.monotonic(), 0)], maxlen=15)
        self._lock = threading.Lock()

    def add(self, size: int) -> None:
        with self._lock:
            self.done += size
            if (now := time.monotonic()) - self._samples[-1][0] >= 1:
                self._samples.append((now, self.done))

    @property
    def rate(self) -> float:
        """The recent bytes per second, which fall while nothing comes."""
        then, before = self._samples[0]
        return (self.done - before) / max(time.monotonic() - then, 0.1)

    @property
    def seconds_left(self) -> float | None:
        return (self.total - self.done) / rate if (rate := self.rate) and self.total else None


@dataclass(eq=False)
class Activity:
    text: str
    started: float
    is_step: bool = False
    stage: str | None = None
    measure: Count | Transfer | None = None


_listeners: list[Callable[[Event], None]] = []
_activities: list[Activity] = []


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
def working_on(text: str) -> Iterator[Activity]:
    """Name work that a terminal shows, and a log mentions only if it causes a long silence."""
    activity = Activity(text, time.monotonic())
    _activities.append(activity)
    try:
        yield activity
    finally:
        _activities.remove(activity)


@contextmanager
def downloading(what: str, total: int | None = None) -> Iterator[Transfer]:
    with working_on(f"Downloading {what}") as activity:
        activity.measure = Transfer(total)
        yield activity.measure


def under_way() -> list[Activity]:
    """The steps and other named work of every thread, oldest first."""
    return list(_activities)


@contextmanager
def step(text: str) -> Iterator[None]:
    """A named, timed stage of the work."""
    started = time.monotonic()
    _send(Event("start", text))
    with working_on(text) as activity:
        activity.is_step = True
        yield
    _send(Event("finish", text, time.monotonic() - started))


def _steps() -> list[Activity]:
    return [each for each in under_way() if each.is_step]


def stage(text: str) -> None:
    """Say how far the newest step has come."""
    for newest in _steps()[-1:]:
        newest.stage = text
    _send(Event("stage", text))


def count(done: int, total: int, seconds_left: float | None = None) -> None:
    """Set the count of jobs, which steps that run side by side have in common."""
    ends = time.monotonic() + seconds_left if seconds_left else None
    for each in (steps := _steps()):
        each.measure = Count(done, total, ends) if each is steps[-1] and done < total else None


def advance(text: str, done: int, total: int, seconds_left: float | None = None) -> None:
    """The job `text` is done."""
    count(done, total, seconds_left)
    _send(Event("advance", text, seconds_left, done, total))


def note(text: str) -> None:
    _send(Event("note", text))
