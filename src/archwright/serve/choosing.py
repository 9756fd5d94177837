"""Finds an environment in which the model starts, or offers to set one up beside the others."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from archwright.check.audit import audit
from archwright.core import progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.engine.arguments import options_in
from archwright.engine.model_files import NotCachedError
from archwright.engine.request import ModelRequest
from archwright.environment.adding import place_for
from archwright.environment.find import fits, known_runtimes, no_runtime, runtime_at
from archwright.environment.layout import DEFAULT_FOLDER, Runtime
from archwright.environment.registry import remember
from archwright.gpu.catalog import Gpu
from archwright.gpu.target import Target
from archwright.recipe.catalog import parse_release
from archwright.rehearse.engine import engine_from_wheel, engine_in
from archwright.rehearse.report import Rehearsal
from archwright.rehearse.run import RefusedArgumentsError
from archwright.rehearse.served import Effort, Rehearsed, rehearse_request
from archwright.serve.setup import SetupPlan, install_from, is_complete_build, plan_setup
from archwright.wheels.choose import WheelQuery, choose_wheel
from archwright.wheels.named import Source, obtain, sha256_of


@dataclass(frozen=True)
class Choice:
    runtime: Runtime
    rehearsed: Rehearsed | None = None
    """None where a rehearsal was not wanted, or could not tell."""
    planned: SetupPlan | None = None
    """For a dry run with no environment: the set-up that would make `runtime`."""


@dataclass
class Chooser:
    request: ModelRequest
    target: Target
    query: WheelQuery
    venv: Path | None
    effort: Effort
    agree: Callable[[SetupPlan], bool]
    """Shows a set-up to the user, and says whether to go on with it."""
    rehearsing: bool = True
    force: bool = False
    dry_run: bool = False

    def choose(self) -> Choice:
        """The choice may be one that failed its rehearsal, if there is none better."""
        tried: list[Choice] = []
        for runtime in self._candidates():
            if tried:
                progress.note(f"trying the environment {runtime.folder}")
            tried.append(Choice(runtime, self._rehearse(runtime) if self.rehearsing else None))
            if self.force or not _blames_wheel(tried[-1].rehearsed):
                return tried[-1]
        if not tried:
            return self._first_setup()
        best = next(
            (each for each in tried if each.rehearsed and each.rehearsed.final.ok), tried[0]
        )
        return best if self.venv or self.dry_run else self._upgrade(tried) or best

    def _candidates(self) -> list[Runtime]:
        release, named = self.query.release, runtime_at(self.venv) if self.venv else None
        found = [named] * named.is_ours if named else known_runtimes(self.target, release)
        wanted = [each for each in found if fits(each, None, release)]
        if self.query.wheel is not None and wanted:
            digest = sha256_of(choose_wheel(self.query, self.target))
            wanted = [each for each in wanted if each.record().sha256 == digest]
        if named and found and not wanted:
            raise InputError(
                f"{self.venv} holds another wheel, {named.record().wheel}",
                fix="Leave out --venv, or name a new folder with it.",
            )
        return wanted

    def _first_setup(self) -> Choice:
        if isinstance(self.request.unread, NotCachedError) and not (self.force or self.dry_run):
            raise self.request.unread
        others = [] if self.venv else known_runtimes(self.target)
        folder = self.venv or (others[0].folder if others else DEFAULT_FOLDER)
        plan = plan_setup(self.target, self.query, folder)
        if self.dry_run:
            return Choice(runtime_at(DEFAULT_FOLDER if others else folder), planned=plan)
        if not self.agree(plan):
            fix = "Pass --yes to set one up, or run `archwright install`."
            raise InputError(no_runtime(self.venv).message, fix=fix)
        return self._set_up(plan, self._find_wheel(plan, last_resort=True), others)

    def _upgrade(self, tried: list[Choice]) -> Choice | None:
        """None if there is no better wheel, the user declines, or the model fails on it too."""
        runtimes, failure = [each.runtime for each in tried], tried[0].rehearsed
        assert failure
        plan = plan_setup(self.target, self.query, runtimes[0].folder, runtimes)
        has_newest = any(fits(runtime, None, plan.release) for runtime in runtimes)
        if not plan.ways or (has_newest and failure.first.failed_while == "configuring"):
            return None
        reason = f"In {runtimes[0].folder}, {_failure(failure.first, self.target.gpu)}"
        if not self.agree(replace(plan, reason=reason)):
            return None
        try:
            wheel = self._find_wheel(plan, last_resort=False)
        except _NoBetterWheelError as error:
            progress.note(error.message)
            return None
        return self._set_up(plan, wheel, runtimes)

    def _find_wheel(self, plan: SetupPlan, *, last_resort: bool) -> Path:
        """The first wheel that the model passes on. Downloads and compiles are cached."""
        for way in plan.ways:
            if not (source := way.wheel()):
                continue
            wheel = obtain(source)
            final = way is plan.ways[-1] or is_complete_build(wheel)
            if (final and last_resort) or self._passes_on(wheel):
                return wheel
            if final:
                break
            progress.note(f"{wheel.name} will not do")
        raise _NoBetterWheelError(f"no wheel was found on which {self.request.model} starts")

    def _passes_on(self, wheel: Path) -> bool:
        """Whether the model runs, with no slower backend in place of one that the wheel lacks."""
        if not (rehearsed := self._rehearse(wheel, tries=0)):
            target = self.target
            return audit(wheel, target.gpu, target.driver, cpu=target.cpu).ok
        if rehearsed.first.lacks_code:
            return False
        if not rehearsed.final.ok:
            # Another setting is cheaper than another wheel.
            rehearsed = self._rehearse(wheel) or rehearsed
        if rehearsed.final.ok or _blames_wheel(rehearsed, newest=True):
            return rehearsed.final.ok
        if not self.force:
            # No other wheel would change this, so stop before anything is compiled.
            raise refusal(rehearsed.first, self.target.gpu)
        return True

    def _set_up(self, plan: SetupPlan, wheel: Path, others: list[Runtime]) -> Choice:
        """The new environment replaces the default only once the model has passed in it."""
        runtime = install_from(plan, wheel, place_for(wheel, plan.folder))
        remember(runtime.folder)
        rehearsed = self._rehearse(runtime) if self.rehearsing else None
        if others and rehearsed and rehearsed.final.ok and _release(runtime) >= _release(others[0]):
            remember(runtime.folder, replaces=[others[0].folder])
            back = shlex.join(["archwright", "environments", "--use", str(others[0].folder)])
            progress.note(f"{runtime.folder} is now the default; to go back: {back}")
        return Choice(runtime, rehearsed)

    def _rehearse(self, source: Runtime | Source, tries: int | None = None) -> Rehearsed | None:
        """None where a rehearsal cannot tell."""
        if not self.request.files:
            return None
        effort = self.effort if tries is None else replace(self.effort, tries=tries)
        try:
            engine = (
                engine_in(source.folder)
                if isinstance(source, Runtime)
                else engine_from_wheel(source)
            )
            rehearsed = rehearse_request(self.request, engine, self.target, effort)
        except ArchwrightError as error:
            if isinstance(error, RefusedArgumentsError) and not self.force:
                raise
            progress.note(f"going on without a rehearsal: {error.message}")
            return None
        if (result := rehearsed.first).verdict != "unknown":
            return rehearsed
        progress.note(f"going on, though the rehearsal could not tell: {result.error}")
        if result.works_with:
            progress.note(f"it passes a rehearsal with {shlex.join(result.works_with)}")
        return None


class RefusedModelError(ArchwrightError):
    """The model failed its rehearsal."""


class _NoBetterWheelError(ArchwrightError):
    """The model failed its rehearsal on every wheel that could be had."""


def _release(runtime: Runtime) -> Version:
    return parse_release(runtime.record().version)


def _blames_wheel(rehearsed: Rehearsed | None, *, newest: bool = False) -> bool:
    """Whether another wheel might do better. `newest` rules out that of another release."""
    if not rehearsed or (result := rehearsed.first).verdict != "fails":
        return False
    if result.lacks_code or result.checkpoint_fault:
        return result.lacks_code
    return not rehearsed.final.ok and not (newest and result.failed_while == "configuring")


def _failure(result: Rehearsal, gpu: Gpu) -> str:
    state = "does not fit on" if result.verdict == "does-not-fit" else "would not start on"
    return f"{result.model} {state} {gpu.name}: {result.error}"


def refusal(result: Rehearsal, gpu: Gpu) -> ArchwrightError:
    """The error that says why the model cannot start, and what would work."""
    words = result.works_with or ()
    if "tensor-parallel-size" in options_in(words) and gpu.integrated:
        fix = "It fits on two machines: pass `--nodes IP,IP` on each."
    else:
        fix = f"It passes a rehearsal with {shlex.join(words)}." if words else result.fix or ""
    fix = f"{fix} To try anyway, pass --force.".strip()
    return RefusedModelError(_failure(result, gpu), fix=fix, log=Path(result.log))
