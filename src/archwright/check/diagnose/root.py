"""Works back from how a run ended to the message that explains it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from archwright.check.diagnose.frames import stack_of
from archwright.check.diagnose.hits import Hit
from archwright.check.diagnose.passage import RUNS_MODEL
from archwright.check.diagnose.rulebook import FAULTS, rulebook

TRACEBACK_LENGTH = 30_000
"""The most dense bytes that we expect between a traceback's start and its last line."""
PASTED_LENGTH = 500
"""The most dense bytes that we expect of one message."""


@dataclass(frozen=True)
class Root:
    hit: Hit
    standing: Literal["decisive", "warned", "survived"] = "decisive"


def _loud(hits: Iterable[Hit], *roles: str) -> list[Hit]:
    return [hit for hit in hits if hit.rule.role in roles and not hit.quiet]


def _leads_to(error: Hit, cause: Hit) -> bool:
    """Whether an unexplained error is no more than the prelude to a known cause."""
    chained = rulebook().phrase("$chained").search(error.message + error.ahead)
    return cause.offset - error.offset <= (TRACEBACK_LENGTH if chained else error.rule.reach)


def _excuses(hit: Hit, trace: Hit) -> bool:
    """Whether a traceback or a line at error level belongs to a message that does no harm."""
    distance = hit.offset - trace.offset
    if hit.rule.role in ("soft", "harmless") and abs(distance) <= hit.rule.reach:
        return True
    ends_it = hit.rule.role in ("soft", "routine") and 0 <= distance <= TRACEBACK_LENGTH
    return ends_it and (hit.quiet == trace.quiet or hit.line.number == trace.line.number)


class History:
    """The hits of a log, and which of them their processes survived."""

    def __init__(self, hits: list[Hit], facts: dict[str, Hit], run: int) -> None:
        self.hits, self._facts, self._run = hits, facts, run
        self._deaths = [hit for hit in hits if hit.rule.fatal and not hit.quiet]
        healthy_at = facts["healthy"].offset if "healthy" in facts else -1
        stages = (hit for hit in facts.values() if hit.rule.role == "stage")
        later = [hit for hit in stages if hit.offset > max(healthy_at, run - 1)]
        self.stage = max(later, key=lambda hit: (not hit.rule.vague, hit.offset), default=None)
        """The step that was under way when the log ended."""
        # A server whose engine hangs may still answer its health checks.
        answering = "answering" in facts and facts["answering"].offset > run and not self.stage
        self.healthy = answering or healthy_at >= max(run, 0)
        """Whether the last run came up."""
        self._announced = {hit for hit in hits if self._follows_death(hit)}
        self._live = [hit for hit in hits if not self.survived(hit)]

    def _follows_death(self, hit: Hit) -> bool:
        """Whether its process gave this as the reason for failing."""
        return any(
            hit.process in death.processes and death.offset <= hit.offset < death.resumed
            for death in self._deaths
        )

    def survived(self, hit: Hit) -> bool:
        """Whether progress followed it, and no sign of death came first."""
        died = any(hit.offset <= death.offset < hit.resumed for death in self._deaths)
        return hit.resumed < math.inf and not (died or hit in self._announced)

    def _gives_way(self, hit: Hit, later: Hit) -> bool:
        """Whether an error was caught, to judge by a later one, though no progress is between."""
        if not hit.rule.caught or hit in self._announced or later.offset <= hit.offset:
            return False
        went_on = hit.rule.role == "symptom" and hit.process == later.process
        known = later.rule.role == "cause" or (later.rule.role == "symptom" and went_on)
        return later in self._announced or (known and not later.rule.caught)

    def _first_fault(self, hits: list[Hit]) -> Hit | None:
        """The first known cause, or else symptom, of the last run that failed.

        An unexplained error comes first if it was printed well before.
        """
        faults = _loud(hits, *FAULTS)
        last_run = max((hit.run for hit in faults), default=-1)
        faults = [hit for hit in faults if hit.run == last_run]
        faults = [hit for hit in faults if not any(self._gives_way(hit, one) for one in faults)]
        known = next(iter(_loud(faults, "cause") or _loud(faults, "symptom")), None)
        errors = _loud(faults, "error")
        if known:
            errors = [one for one in errors if one.offset < known.offset]
            errors = [one for one in errors if not _leads_to(one, known)]
        return self._explained(errors[0] if errors else known)

    def _explained(self, fault: Hit | None) -> Hit | None:
        if not (fault and fault.rule.explained_by):
            return fault
        phrase = rulebook().phrase(fault.rule.explained_by)
        earlier = (hit for hit in self.hits if hit.offset < fault.offset)
        known = (hit for hit in earlier if hit.rule.role in ("cause", "symptom"))
        return next((hit for hit in known if phrase.search(hit.message)), fault)

    def _unexplained_failure(self) -> Hit | None:
        """A sign of failure with no error near it."""
        for hit in _loud(self._live, "trace", "consequence"):
            if hit.rule.role == "consequence" or not any(_excuses(one, hit) for one in self.hits):
                return hit
        return None

    def _last_in_model(self, failure: Hit) -> Hit | None:
        """The last error in the model's code before a failure, if only other processes went on."""
        errors = [hit for hit in _loud(self.hits, *FAULTS) if hit.run == failure.run]
        if not errors or errors[-1].outlived:
            return None
        in_model = any(RUNS_MODEL.search(frame.line.text) for frame in stack_of(errors[-1]))
        return errors[-1] if in_model else None

    def _warned(self, *roles: str) -> list[Hit]:
        """Faults in a warning or a side thread, with no progress after them."""
        return [hit for hit in self._live if hit.quiet and hit.rule.role in roles]

    def _while_serving(self, hit: Hit) -> bool:
        """Whether a survived error may still have cost a request."""
        if not self.healthy or hit.run < self._run:
            return False
        unproven = hit.rule.role == "error" and not hit.outlived
        return not hit.rule.caught or unproven or "request-failed" in self._facts

    def root(self) -> Root | None:
        hits, failure = self.hits, self._unexplained_failure()
        silent = [hit for hit in hits if hit.rule.role == "silent"]
        # Such faults are seldom caught, and the progress after them may be another process's.
        doubtful = [hit for hit in hits if not (hit.rule.caught or hit.outlived)]
        harmless = [hit for hit in hits if hit.rule.role in ("harmless", "soft")]
        if fault := self._first_fault(self._live):
            return Root(fault)
        if any(not hit.rule.vague for hit in silent) and not _loud(self._live, "consequence"):
            return Root(silent[0])
        if fault := self._first_fault(doubtful):
            return Root(fault)
        if failure:
            return Root(self._last_in_model(failure) or failure)
        if self.stage and not any(hit.offset > self.stage.offset for hit in harmless):
            return Root(self.stage)
        if soft := [hit for hit in self._live if hit.rule.role == "soft"]:
            return Root(soft[0], "warned")
        if fault := self._first_fault([hit for hit in hits if self._while_serving(hit)]):
            return Root(fault, "survived")
        if silent:
            return Root(silent[0])
        if harmless:
            return Root(harmless[0], "survived" if self.survived(harmless[0]) else "decisive")
        if self.healthy:
            return None
        if warned := self._warned("cause", "symptom") or self._warned("error"):
            return Root(warned[0], "warned")
        # A routine message is the answer only if it was pasted alone, and not as part of a run.
        routine = [hit for hit in self._live if hit.rule.role == "routine" and self._run < 0]
        if routine and len(routine[-1].right) < PASTED_LENGTH:
            return Root(routine[0])
        fault = self._first_fault([hit for hit in hits if not hit.rule.caught])
        return Root(fault, "survived") if fault else None
