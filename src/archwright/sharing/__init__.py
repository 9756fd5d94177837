"""Shares jobs with other machines: a common cache, workers, and builds in parts.

All of it lies beneath the local caches. Whatever fails, the job is done here as in a plain build.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from archwright.core import progress
from archwright.core.scheduler import Scheduler
from archwright.sharing.job import WORKER_ROOT, Job, Tools
from archwright.sharing.partners import Partners
from archwright.sharing.settings import SharingSettings, read_settings
from archwright.sharing.storage import Storage
from archwright.sharing.workers import Workers

__all__ = [
    "WORKER_ROOT",
    "Job",
    "Sharing",
    "SharingSettings",
    "Tools",
    "active",
    "read_settings",
    "shared",
]

_active: list["Sharing"] = []


class Sharing:
    def __init__(self, settings: SharingSettings, scheduler: Scheduler) -> None:
        self.found: list[str] = []
        """The jobs whose results were in the shared cache."""
        self.sent: list[str] = []
        """The jobs that workers did."""
        self._scheduler = scheduler
        self._part = settings.part
        self._storage = Storage(settings.storage) if settings.storage else None
        self._partners = self._storage and Partners(self._storage)
        self._workers = (
            Workers(settings.workers, settings.token, scheduler.jobs) if settings.workers else None
        )

    @property
    def worker_slots(self) -> int:
        return self._workers.slots if self._workers else 0

    def obtain(self, job: Job, locally: Callable[[], bytes]) -> bytes:
        """The job's result: from the shared cache, another part, a worker, or else `locally`."""
        if not self._storage or not self._partners:
            return self._make(job, locally)
        result = self._storage.get(job.key)
        if result is None and not self._part.holds(job.key):
            self._scheduler.skip(job.name)
            result = self._partners.wait_for(job)
        if result is not None:
            self._scheduler.skip(job.name)
            self.found.append(job.name)
            return result
        with self._partners.own_work():
            result = self._make(job, locally)
        self.offer(job.key, result)
        return result

    def offer(self, key: str, result: bytes) -> None:
        """Put a result in the shared cache, unless it is there."""
        if self._storage:
            self._storage.put(key, result)

    def close(self) -> None:
        if self._workers:
            self._workers.close()
            progress.note(f"the workers did {len(self.sent)} jobs")
        if self._storage:
            stored, refused = self._storage.close()
            given = f" and took {stored}" if self._storage.working else ""
            trouble = f"; {refused} could not be stored" if refused else ""
            progress.note(f"the shared cache gave {len(self.found)} results{given}{trouble}")

    def _make(self, job: Job, locally: Callable[[], bytes]) -> bytes:
        if not self._workers:
            return locally()
        with self._workers.turn(job) as away:
            if not away:
                return locally()
            self._scheduler.skip(job.name)
            result = self._workers.run(job)
        if result is None:
            return locally()
        self.sent.append(job.name)
        progress.note(f"[worker] {job.name}")
        return result


def active() -> Sharing | None:
    return _active[-1] if _active else None


@contextmanager
def shared(settings: SharingSettings, scheduler: Scheduler) -> Iterator[Sharing | None]:
    """During the block, the jobs of compiling and retargeting are shared as `settings` say."""
    if not settings.storage and not settings.workers:
        yield None
        return
    _active.append(sharing := Sharing(settings, scheduler))
    try:
        yield sharing
    finally:
        _active.remove(sharing)
        sharing.close()
