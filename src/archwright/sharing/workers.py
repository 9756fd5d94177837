"""Runs jobs on the machines behind an sccache-dist scheduler."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from archwright.core import progress
from archwright.core.scheduler import Cost
from archwright.sharing.job import WORKER_ROOT, Job, Tools
from archwright.sharing.packing import job_archive, tools_archive
from archwright.sharing.sccache import SccacheUnreachableError, Server

LARGEST_JOB = 2 * 10**9
"""sccache-dist counts cores and not memory, so hungrier jobs stay here."""
_PROBE_SECONDS = 600
_GATHER_SECONDS = 2
_FAILED = b"archwright: failed\n"
"""Starts the log that compiler_shim.sh returns for a job that failed."""


class Workers:
    def __init__(self, address: str, token: str, local_slots: int) -> None:
        self._address, self._token = address, token
        self._servers: dict[str, Server] = {}
        self._starting = threading.Lock()
        self._changed = threading.Condition()
        self._waiting: list[Job] = []
        self._probing = threading.Lock()
        self._proven: set[str] = set()
        self.slots = self._count_cores()
        self._free_here, self._free_there = local_slots, self.slots

    def close(self) -> None:
        for server in self._servers.values():
            server.close()

    @contextmanager
    def turn(self, job: Job) -> Iterator[bool]:
        """Wait for a core, longest job first, and tell whether that core is a worker's."""
        with self._changed:
            self._waiting.append(job)
            # Jobs arrive in a burst; the first to come should not take the cores.
            self._changed.wait_for(lambda: not self.slots, _GATHER_SECONDS)
            self._changed.wait_for(lambda: self._next() is job)
            self._waiting.remove(job)
            away = self._may_leave(job)
            self._take(away, 1)
        try:
            yield away
        finally:
            with self._changed:
                self._take(away, -1)

    def run(self, job: Job) -> bytes | None:
        """The job's result, or None if it must be done here, whatever the reason."""
        if not self._ready_for(job.tools):
            return None
        try:
            result = self._send(job, 300 + 5 * job.cost.seconds)
        except SccacheUnreachableError as error:
            progress.note(f"{job.name} is left to this machine: {error.message}")
            self._proven.discard(job.tools.key)
            return None
        if not result.startswith(_FAILED):
            return result
        log = " ".join(result.removeprefix(_FAILED).decode(errors="replace").split())
        progress.note(f"{job.name} is left to this machine: it failed on a worker: {log[-300:]}")
        return None

    def _send(self, job: Job, timeout: float) -> bytes:
        result = self._server_for(job.tools).exchange(job_archive(job), timeout)
        if result is None:
            raise SccacheUnreachableError("no worker finished it")
        return result

    def _ready_for(self, tools: Tools) -> bool:
        """Send an empty job, at first and after a lost job, and give up if it does not come back.

        It takes the tools along. The scheduler drops a job whose upload lasts over a minute, but
        the worker keeps the tools, so a second try is quick.
        """
        probe = Job("probe", "", Cost(0, 0), tools, (), "empty", lambda: {"empty": b""})
        with self._probing:
            for last in (False, True):
                if not self.slots or tools.key in self._proven:
                    break
                try:
                    self._send(probe, _PROBE_SECONDS)
                    self._proven.add(tools.key)
                except SccacheUnreachableError as error:
                    if last:
                        self.slots = 0
                        progress.note(f"going on without the workers: {error.message}")
        return self.slots > 0

    def _may_leave(self, job: Job) -> bool:
        return self.slots > 0 and self._free_there > 0 and job.cost.memory <= LARGEST_JOB

    def _next(self) -> Job | None:
        ready = (job for job in self._waiting if self._free_here or self._may_leave(job))
        return max(ready, key=lambda job: job.cost.seconds, default=None)

    def _take(self, away: bool, count: int) -> None:
        if away:
            self._free_there -= count
        else:
            self._free_here -= count
        self._changed.notify_all()

    def _start(self, server: Server, *toolchains: dict[str, str]) -> None:
        dist: dict[str, Any] = {
            "scheduler_url": self._address,
            "cache_dir": str(server.folder / "dist"),
            "auth": {"type": "token", "token": self._token},
            "toolchains": list(toolchains),
        }
        server.start({}, {"dist": dist})

    def _count_cores(self) -> int:
        try:
            with closing(Server()) as server:
                self._start(server)
                status = server.query("--dist-status")
            if "SchedulerStatus" not in status:
                raise SccacheUnreachableError("their scheduler does not answer")
            if not (cores := int(status["SchedulerStatus"][1]["num_cpus"])):
                raise SccacheUnreachableError("none has joined the scheduler")
        except SccacheUnreachableError as error:
            progress.note(f"going on without the workers: {error.message}")
            return 0
        progress.note(f"the workers have {cores} cores")
        return cores

    def _server_for(self, tools: Tools) -> Server:
        with self._starting:
            if tools.key not in self._servers:
                archive = tools_archive(tools)
                server = self._servers[tools.key] = Server()
                override = {
                    "type": "path_override",
                    "compiler_executable": str(server.compiler),
                    "archive": str(archive),
                    "archive_compiler_executable": str(WORKER_ROOT / "gcc"),
                }
                self._start(server, override)
            return self._servers[tools.key]
