"""Rehearses, measures and ranks the candidates, and remembers the winner."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from archwright.core import progress
from archwright.core.errors import ArchwrightError
from archwright.core.files import digest_of
from archwright.engine.arguments import options_in
from archwright.engine.settings import Proposal, ServerSettings
from archwright.engine.speed_rules import speed_rules
from archwright.engine.tuned import Winner, write_winner
from archwright.environment.layout import Runtime
from archwright.rehearse.report import Rehearsal
from archwright.rehearse.served import Rehearsed, winner_file, with_winner
from archwright.rehearse.trials import Trial, Trials
from archwright.store import cache
from archwright.tune.candidates import Candidate, candidates_for, vllm_defaults
from archwright.tune.measuring import MEAN_DISTANCE, Measurement, disagreement, measure
from archwright.warm.modules import keep_modules

LEAST_GAIN = 1.03
"""A smaller difference may be noise."""
_OURS = Candidate("our settings", {})


@dataclass(frozen=True)
class TuningRow:
    candidate: Candidate
    measured: Measurement | None = None
    dropped: str | None = None
    """Why it cannot win."""

    @property
    def seconds(self) -> float:
        return self.measured.seconds if self.measured and not self.dropped else float("inf")


@dataclass(frozen=True)
class Tuning:
    rows: tuple[TuningRow, ...]
    winner: TuningRow
    file: Path
    """Where the winner is remembered."""


def tune(
    runtime: Runtime, rehearsed: Rehearsed, variables: Mapping[str, str]
) -> tuple[Tuning, Trial]:
    """Also returns the settings to serve. The weights must be on this machine."""
    start, trials = rehearsed.untuned, rehearsed.trials
    assert start
    request, case = start.settings.request, trials.case
    file = winner_file(request, case)
    logs = cache.unchecked("logs", f"tune-{file.stem}")

    def on_gpu(trial: Trial) -> Measurement:
        keep_modules(runtime, case.hardware.gpu, trial.passed)
        log = logs / f"{digest_of(trial.settings.arguments)[:12]}.log"
        return measure(runtime, trial.settings, variables, log)

    rows = _Contest(start, trials, on_gpu).hold()
    ours, best = rows[0], min(rows, key=lambda row: row.seconds)
    best = best if best.seconds * LEAST_GAIN <= ours.seconds else ours
    if best.dropped:
        raise ArchwrightError(f"no settings gave sound answers: {best.dropped}", log=logs)
    assert ours.measured
    assert best.measured
    gain = round(ours.measured.seconds / best.measured.seconds, 2)
    options = dict(best.candidate.options)
    winner = Winner(model=request.model, gpu=case.hardware.id, options=options, gain=gain)
    write_winner(file, winner)
    return Tuning(tuple(rows), best, file), with_winner(start, winner, trials)


@dataclass
class _Contest:
    start: Trial
    trials: Trials
    on_gpu: Callable[[Trial], Measurement]
    seen: dict[str, TuningRow] = field(default_factory=dict)
    """The rows that were measured, by what the engine ran."""

    def hold(self) -> list[TuningRow]:
        """The first row is that of our own settings."""
        settings, case = self.start.settings, self.trials.case
        if not (ours := self._row(_OURS)).measured:
            raise ArchwrightError(f"the model could not be measured: {ours.dropped}")
        defaults = self._row(vllm_defaults(settings))
        if any(each.changes_answers for each in settings.chosen):
            defaults = replace(defaults, dropped=defaults.dropped or "without --fast")
        candidates = candidates_for(settings, speed_rules(case.engine.version), case.hardware.gpu)
        rows = _judged([ours, defaults, *map(self._row, candidates)])
        if together := _combined(rows[2:], rows[0].seconds):
            rows = _judged([*rows, self._row(together)])
        return rows

    def _row(self, candidate: Candidate) -> TuningRow:
        trial = self.start
        if candidate.options:
            trial = self.trials.vary(trial, Proposal(candidate.options, candidate.name))
        if trial.fault:
            return TuningRow(candidate, dropped=trial.fault)
        if same := self.seen.get(key := _what_runs(trial.settings, trial.passed)):
            return TuningRow(candidate, same.measured, f"the same as {same.candidate.name}")
        try:
            with progress.step(f"Measuring {candidate.name}"):
                self.seen[key] = TuningRow(candidate, self.on_gpu(trial))
        except ArchwrightError as error:
            return TuningRow(candidate, dropped=f"{error.message}; see {error.log}")
        return self.seen[key]


def _what_runs(settings: ServerSettings, result: Rehearsal) -> str:
    """Naming the backend that vLLM takes anyway changes nothing, and the kernels show that."""
    options = options_in(settings.arguments)
    others = {name: options[name] for name in options if not name.endswith("-backend")}
    kernels = sorted({kernel.symbol for kernel in result.kernels})
    return digest_of(
        [
            others,
            result.backends,
            kernels,
            [each.name for each in result.compiles if each.compiler == "FlashInfer"],
        ]
    )


def _judged(rows: list[TuningRow]) -> list[TuningRow]:
    """Our own settings give the right answers, unless others find plain text clearly likelier."""
    running = [(row, row.measured) for row in rows if row.measured and not row.dropped]
    judge, reference = running[0]
    best, likeliest = max(running, key=lambda pair: pair[1].likelihood)
    if likeliest.likelihood - reference.likelihood > MEAN_DISTANCE:
        judge, reference = best, likeliest

    def judged(row: TuningRow) -> TuningRow:
        if row.measured and not row.dropped and (why := disagreement(reference, row.measured)):
            return replace(row, dropped=f"disagrees with {judge.candidate.name}: {why}")
        return row

    return list(map(judged, rows))


def _combined(rows: list[TuningRow], to_beat: float) -> Candidate | None:
    """The best value of each option together, where more than one option gains."""
    options: dict[str, Any] = {}
    names = []
    for row in sorted(rows, key=lambda row: row.seconds):
        gains = row.seconds * LEAST_GAIN <= to_beat and row.seconds < float("inf")
        if gains and options.keys().isdisjoint(row.candidate.options):
            options |= row.candidate.options
            names.append(row.candidate.name)
    return Candidate(" and ".join(names), options) if names[1:] else None
