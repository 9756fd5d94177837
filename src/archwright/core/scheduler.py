"""Runs heavy jobs side by side: longest first, within the cores and memory that we have."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from archwright.core import machine, process, progress
from archwright.core.errors import ArchwrightError
from archwright.core.text import format_size

T = TypeVar("T")
R = TypeVar("R")

_MEMORY_SIGNS = ("died due to signal 9", "Killed", "out of memory", "std::bad_alloc")


@dataclass(frozen=True)
class Cost:
    seconds: float
    memory: int
    """Peak bytes."""


class Stopped(ArchwrightError):
    """A job was not run, or was cut short, because other work had failed."""


def admit(waiting: Sequence[Cost], running: Sequence[Cost], jobs: int, memory: int) -> list[int]:
    """The positions in `waiting` of the jobs to start now.

    A job larger than all memory runs alone. Shorter jobs pass one that waits for memory only while
    it will still fit beside them when the longer jobs have ended.
    """
    started: list[int] = []
    active = list(running)
    blocked = Cost(0, 0)
    for position in sorted(range(len(waiting)), key=lambda at: -waiting[at].seconds):
        if len(active) >= jobs:
            break
        job = waiting[position]
        need = min(job.memory, memory)
        used = sum(min(other.memory, memory) for other in active)
        passing = sum(other.memory for other in active if other.seconds < blocked.seconds)
        if used + need <= memory and passing + need + blocked.memory <= memory:
            started.append(position)
            active.append(job)
        elif not blocked.memory:
            blocked = Cost(job.seconds, need)
    return started


class Scheduler:
    """Shared by the threads of one command; each calls `run`, which waits for its turn."""

    def __init__(self, jobs: int | None = None, memory: int | None = None) -> None:
        self.jobs = jobs or machine.usable_cores()
        self.memory = memory or int(machine.usable_memory() * 0.9)
        self.measured: dict[str, Cost] = {}
        """CPU seconds and peak memory of each job that ran to its end."""
        self._changed = threading.Condition()
        self._expected: dict[str, Cost] = {}
        self._waiting: dict[str, Cost] = {}
        self._running: dict[str, Cost] = {}
        self._finished = 0
        self._estimated = self._taken = 1.0
        self._stopped = False

    def expect(self, costs: Mapping[str, Cost]) -> None:
        """Announce jobs by name, for the count and the estimate of time left."""
        with self._changed:
            self._expected.update(costs)

    def skip(self, name: str) -> None:
        """Withdraw an announced job, whose result was found in a cache."""
        with self._changed:
            self._expected.pop(name, None)
            self._changed.notify_all()

    def stop(self) -> None:
        """Start nothing more; jobs that are running go on, so that their work is kept."""
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def run(
        self,
        name: str,
        argv: process.Argv,
        cost: Cost,
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> process.Completed:
        """Run one job, whose `name` is unique. One killed for memory is retried with more room."""
        while True:
            with self._turn(name, cost), progress.working_on(name):
                result = process.run(argv, env=env, cwd=cwd, check=False)
            if self._stopped and result.returncode == -signal.SIGKILL:
                raise Stopped(f"{name} was cut short")
            if not killed_for_memory(result) or cost.memory >= self.memory:
                break
            room = max(2 * cost.memory, 2 * result.peak_bytes, self.memory // 2)
            cost = replace(cost, memory=min(room, self.memory))
            progress.note(f"{name} ran out of memory; retrying with {format_size(cost.memory)}")
        self._report(name, cost, result)
        return result

    def map(self, work: Callable[[T], R], items: Iterable[T], threads: int = 512) -> list[R]:
        """Call `work`, which calls `run`, for all items at once. The first error stops the rest."""
        with ThreadPoolExecutor(threads) as pool:
            try:
                futures = [pool.submit(work, item) for item in items]
                if wait(futures, return_when=FIRST_EXCEPTION).not_done:
                    self.stop()
                    wait(futures)
            except BaseException:
                self.stop()
                process.stop_all()
                raise
        errors = [error for future in futures if (error := future.exception())]
        if errors:
            raise min(errors, key=lambda error: isinstance(error, Stopped))
        return [future.result() for future in futures]

    @contextmanager
    def _turn(self, name: str, cost: Cost) -> Iterator[None]:
        with self._changed:
            self._expected[name] = self._waiting[name] = cost
            self._changed.notify_all()
            # Jobs arrive in a burst; let the longer ones that were announced get here first.
            self._changed.wait_for(lambda: self._stopped or not self._longer_to_come(cost), 20)
            self._dispatch()
            self._changed.wait_for(lambda: self._stopped or name in self._running)
            if self._stopped:
                raise Stopped(f"{name} was not started")
            progress.count(*self._standing())
        try:
            yield
        finally:
            with self._changed:
                del self._running[name]
                self._dispatch()

    def _longer_to_come(self, cost: Cost) -> bool:
        return any(
            other.seconds > cost.seconds and name not in self._waiting and name not in self._running
            for name, other in self._expected.items()
        )

    def _dispatch(self) -> None:
        names = list(self._waiting)
        waiting, running = list(self._waiting.values()), list(self._running.values())
        for position in admit(waiting, running, self.jobs, self.memory):
            self._running[names[position]] = self._waiting.pop(names[position])
        self._changed.notify_all()

    def _report(self, name: str, cost: Cost, result: process.Completed) -> None:
        with self._changed:
            self._expected.pop(name, None)
            self._changed.notify_all()
            if result.returncode != 0:
                return
            self.measured[name] = Cost(result.cpu_seconds, result.peak_bytes)
            self._finished += 1
            self._estimated += cost.seconds
            self._taken += result.seconds
            progress.advance(name, *self._standing())

    def _standing(self) -> tuple[int, int, float]:
        """The jobs done, the jobs in all, and an estimate of the seconds left."""
        left = [job.seconds for job in self._expected.values()]
        span = max([sum(left) / self.jobs, *left]) * self._taken / self._estimated
        return self._finished, self._finished + len(left), span


def killed_for_memory(result: process.Completed) -> bool:
    if result.returncode in (-signal.SIGKILL, 128 + signal.SIGKILL):
        return True
    return result.returncode != 0 and any(sign in result.output[-2000:] for sign in _MEMORY_SIGNS)
