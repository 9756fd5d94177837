"""Ends a rehearsal that hangs, or that takes more real memory than it may."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from archwright.core.text import format_size
from archwright.rehearse.processes import memory_of, spare_memory, started_in
from archwright.rehearse.session import VirtualGpu
from archwright.rehearse.verdict import during

ENGINE_BYTES = 8 << 30
"""No process of the engine needs as much, since the weights take no real memory."""
_INTERVAL = 0.1
_LOOKS_PER_SEARCH = 10
_COMPILERS = {"nvcc", "cicc", "ptxas", "cc1plus"}


class Watchdog:
    def __init__(self, gpu: VirtualGpu, patience: float) -> None:
        """The engine has hung after `patience` seconds with no event, GPU call or compile."""
        self._gpu, self._patience, self._compiled = gpu, patience, time.monotonic()
        self._engine: list[psutil.Process] = []
        self._compilers: list[psutil.Process] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        done = threading.Event()
        threading.Thread(target=self._watch, args=(done,), daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _watch(self, done: threading.Event) -> None:
        looks, earlier = 0, None
        while not done.wait(_INTERVAL):
            if looks % _LOOKS_PER_SEARCH == 0:
                self._search()
            looks += 1
            # Between fork and exec, a child seems to hold its parent's memory as well.
            if (found := self._excess() or self._stall()) and earlier:
                self._gpu.trace.fall_short(f"the engine {found}{during(self._gpu.events)}")
                self._gpu.stop()
            earlier = found

    def _search(self) -> None:
        self._engine = started_in(self._gpu.folder)
        self._compilers = started_in(self._gpu.compilers_folder)
        with suppress(psutil.Error):
            if any(each.name() in _COMPILERS for each in self._engine):
                self._compiled = time.monotonic()

    def _excess(self) -> str | None:
        engine = [*map(memory_of, self._engine)]
        if max(engine, default=0) > ENGINE_BYTES:
            return f"was stopped at {format_size(ENGINE_BYTES)} of real memory, its limit"
        used, budget = (
            sum(engine) + sum(map(memory_of, self._compilers)),
            self._gpu.scheduler.memory,
        )
        taken = f"was stopped at {format_size(used)} of real memory"
        taken += " with its compilers" if self._compilers else ""
        if used > budget:
            return f"{taken}, since only {format_size(budget)} may be used"
        return f"{taken}, since this machine has no more to spare" if spare_memory() < 0 else None

    def _stall(self) -> str | None:
        idle = time.monotonic() - max(self._compiled, self._gpu.last_heard)
        return f"hung for {self._patience:g} s" if idle > self._patience else None
