"""Runs each check in its own process, with a time limit, side by side where memory allows."""

import signal
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from archwright.check.diagnose import diagnose_file
from archwright.core import process, progress
from archwright.core.files import remove
from archwright.core.scheduler import Cost, admit
from archwright.environment.probes.channel import Raised, Returned
from archwright.environment.probing import Events, Probe, copy_probes, run_probe
from archwright.smoke.probes.verdict import Failure
from archwright.smoke.report import Explanation, Outcome


@dataclass(frozen=True)
class Check:
    name: str
    probe: str
    """`module:function` among the probes."""
    arguments: Mapping[str, Any]
    cost: Cost
    limit: float
    """Seconds."""
    environment: Mapping[str, str] = field(default_factory=dict)
    inapplicable: str | None = None
    """Why this GPU cannot run it."""

    @property
    def level(self) -> str:
        return self.name.partition("/")[0]


@dataclass(frozen=True)
class Launcher:
    python: Path
    folder: Path
    """Gets a copy of the probes, and a folder for each check with its request and its log."""
    environment: Mapping[str, str]

    @property
    def code(self) -> Path:
        """Where checks start. It holds nothing else, since Python imports from there."""
        return self.folder / "code"

    def prepare(self) -> None:
        copy_probes(self.code, "smoke/probes")

    def run(self, check: Check) -> Outcome:
        own = self.folder / check.name
        own.mkdir(parents=True)
        log = own / "log.txt"
        try:
            ended, events = run_probe(
                [self.python, "-u"],
                Probe(f"smoke.probes.{check.probe}", check.arguments),
                env={**self.environment, **check.environment},
                cwd=self.code,
                log=log,
                timeout=check.limit,
                kept=(self.code, own / "request.json"),
            )
        finally:
            remove(own / "checkpoint")
        ok, summary = _verdict(ended, events, check.limit)
        with log.open("a", encoding="utf-8") as stream:
            stream.write(f"{'passed' if ok else 'failed'}: {summary}\n")
        return outcome_of(check.name, ok, summary, ended.seconds, log)

    def run_all(self, checks: Sequence[Check], jobs: int, memory: int) -> dict[str, Outcome]:
        waiting = list(checks)
        running: dict[Future[Outcome], Check] = {}
        outcomes: dict[str, Outcome] = {}
        with ThreadPoolExecutor(jobs) as pool:
            try:
                while waiting or running:
                    costs = [check.cost for check in waiting], [c.cost for c in running.values()]
                    for check in [waiting[place] for place in admit(*costs, jobs, memory)]:
                        waiting.remove(check)
                        running[pool.submit(self.run, check)] = check
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        outcome = outcomes[running.pop(future).name] = future.result()
                        text = f"{outcome.name} {outcome.status}"
                        progress.advance(text, len(outcomes), len(checks))
            except BaseException:
                process.stop_all()
                raise
        return outcomes


def _verdict(ended: process.Completed, events: Events, limit: float) -> tuple[bool, str]:
    """A check passes only if its probe says so and then exits normally."""
    if ended.timed_out:
        return False, f"still running at its time limit of {limit:g} s"
    if ended.returncode < 0:
        return False, f"crashed: {signal.strsignal(-ended.returncode)}"
    if answer := events.first(Returned):
        return ended.returncode == 0, str(answer.value)
    if not (error := events.first(Raised)):
        return False, f"ended with status {ended.returncode} and no result"
    if error.type == Failure.__name__:
        return False, error.message
    return False, f"{error.type}: " + error.message.strip().partition("\n")[0]


def outcome_of(name: str, ok: bool, summary: str, seconds: float, log: Path) -> Outcome:
    """A failure comes with its log, and with the cause if `diagnose` knows it."""
    passed = Outcome(name=name, status="passed", summary=summary, seconds=round(seconds, 1))
    if ok:
        return passed
    found = diagnose_file(log)
    known = Explanation(cause=found.cause, fix=found.fix) if found.rule and not found.ok else None
    return passed.model_copy(update={"status": "failed", "diagnosis": known, "log": str(log)})
