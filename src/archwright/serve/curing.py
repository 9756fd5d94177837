"""Rehearses the run that a log shows, and looks for the smallest change that makes it pass."""

import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from archwright.check.diagnose import Diagnosis
from archwright.check.diagnose.rehearsal import is_published
from archwright.core.errors import InputError
from archwright.engine.arguments import Words, options_in, split_options, usual_name
from archwright.engine.request import read_request
from archwright.engine.untrusted import reaches_outside
from archwright.gpu.target import Target, choose_target
from archwright.recipe.catalog import parse_release, releases
from archwright.rehearse import Case, Engine, Rehearsal, rehearse
from archwright.rehearse.find_engine import find_engine
from archwright.store import downloads
from archwright.wheels.choose import WheelQuery


@dataclass(frozen=True)
class Supplied:
    """What the user gives in place of what the log shows."""

    model: str | None = None
    gpu: str | None = None
    driver: str | None = None
    venv: Path | None = None
    trusted: bool = False


@dataclass(frozen=True)
class CureAttempt:
    release: str
    change: str | None
    """How its arguments differ from the log's."""
    verdict: str
    error: str | None


@dataclass
class CureSearch:
    logged: Rehearsal | None = None
    """The rehearsal of the log's own release and arguments, if that release could be had."""
    attempts: list[CureAttempt] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def cure(self) -> CureAttempt | None:
        """The first attempt that passed, unless the run passes as it was."""
        passed = (each for each in self.attempts if each.verdict == "runs")
        return None if self.logged and self.logged.ok else next(passed, None)

    def add(self, result: Rehearsal, change: str | None = None) -> None:
        self.attempts.append(CureAttempt(result.engine, change, result.verdict, result.error))
        for each in result.tried:
            change = f"with {shlex.join(each.arguments)}"
            self.attempts.append(CureAttempt(result.engine, change, each.verdict, each.error))

    def to_json(self) -> dict[str, Any]:
        return {
            "logged": self.logged and self.logged.to_json(),
            "cure": self.cure and vars(self.cure),
            "attempts": [vars(each) for each in self.attempts],
            "notes": self.notes,
        }


def find_cure(diagnosis: Diagnosis, supplied: Supplied) -> CureSearch:
    """Try other settings, then each suspect left out, and last the newest release."""
    setup, search = diagnosis.setup, CureSearch()
    if diagnosis.ok or not (diagnosis.rehearse or supplied.model):
        search.notes.append("A rehearsal would not meet this fault, so none was made.")
        return search
    if not (model := supplied.model or setup.model):
        raise InputError("the log does not show the model", fix="Name it with --model.")
    if not supplied.trusted:
        _refuse_untrusted(setup.arguments)
    target = choose_target(supplied.gpu or setup.gpu, driver=supplied.driver or setup.driver)
    request = read_request([model, *setup.arguments])
    files = request.require_files()

    def try_on(engine: Engine) -> Rehearsal:
        case = Case(engine, files, target.hardware, target.assumed_driver, request.arguments)
        search.add(first := rehearse(case))
        options = split_options(case.arguments)
        for flag in diagnosis.suspects:
            kept = [each for each in options if each.name != usual_name(flag.lstrip("-"))]
            if not (first.ok or search.cure) and kept != options:
                words = tuple(word for each in kept for word in each.words)
                search.add(rehearse(replace(case, arguments=words), tries=0), f"without {flag}")
        return first

    try:
        search.logged = try_on(_logged_engine(setup.release, target, supplied.venv))
    except InputError as error:
        if supplied.venv:
            raise
        search.notes.append(f"The log's own release was not rehearsed: {error}.")
    if not (search.cure or (search.logged and search.logged.ok)):
        newest = f"vllm=={releases()[0]}" if downloads.is_offline() else "vllm"
        try:
            engine = find_engine(target, WheelQuery(newest))
            if search.logged and parse_release(engine.version) <= parse_release(
                search.logged.engine
            ):
                search.notes.append(f"No release after {search.logged.engine} was found.")
            else:
                try_on(engine)
        except InputError as error:
            search.notes.append(f"The newest release was not rehearsed: {error}.")
    return search


def _logged_engine(release: str | None, target: Target, venv: Path | None) -> Engine:
    if not (venv or is_published(release)):
        raise InputError("the log names no published one, and --venv was not given")
    return find_engine(target, WheelQuery(None if venv else f"vllm=={release}"), venv)


def _refuse_untrusted(arguments: Words) -> None:
    """A log may be anyone's."""
    for name, value in options_in(arguments).items():
        if value and (name.startswith("tru") or reaches_outside(name, value)):
            raise InputError(
                f"the logged run had --{name}, which can run code or reach other machines",
                fix="If you trust the log and the model, add --trust-remote-code.",
            )
