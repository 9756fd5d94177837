"""Rehearses a request with the settings that `serve` chooses for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from archwright.core import progress
from archwright.core.errors import ArchwrightError
from archwright.core.scheduler import Scheduler
from archwright.core.text import listed
from archwright.engine.arguments import Words, engine_arguments, options_in, split_options
from archwright.engine.request import ModelRequest
from archwright.engine.settings import Proposal, ServerSettings, choose_settings
from archwright.engine.speed_rules import speed_rules
from archwright.engine.speedups import Speedup, Speedups
from archwright.engine.tuned import Winner, read_winner, winner_path
from archwright.environment.layout import Runtime
from archwright.gpu.target import Target
from archwright.rehearse.alternatives import UNDONE
from archwright.rehearse.engine import Engine, engine_in
from archwright.rehearse.fast import has_draft, make_fast
from archwright.rehearse.rehearsal import TRIES, rehearse
from archwright.rehearse.report import Rehearsal
from archwright.rehearse.run import Case
from archwright.rehearse.trials import Trial, Trials


@dataclass(frozen=True)
class Effort:
    """How thoroughly to rehearse."""

    tries: int = TRIES
    fresh: bool = False
    compile_all: bool = False
    timeout: float | None = None
    scheduler: Scheduler | None = None
    on_loaded: Callable[[], None] | None = None
    """Called once the engine has loaded the model without a fault."""


@dataclass(frozen=True)
class Rehearsed:
    settings: ServerSettings
    """The settings to serve, with a cure if one was found that overrules nothing of the user's."""
    trials: Trials
    first: Rehearsal
    """The rehearsal that called for a cure, or else `final`."""
    final: Rehearsal
    """The rehearsal of `settings`."""
    untuned: Trial | None = None
    """What passed before the result of --tune was added."""

    @property
    def case(self) -> Case:
        return self.trials.case


def rehearse_request(
    request: ModelRequest, engine: Engine, target: Target, effort: Effort, *, plain: bool = False
) -> Rehearsed:
    """With `plain`, vLLM gets only the user's arguments.

    A verdict other than `runs` is always that of the settings without any speedup.
    """

    def settings_for(request: ModelRequest, proposals: Sequence[Proposal] = ()) -> ServerSettings:
        if plain:
            return ServerSettings(request)
        return choose_settings(request, engine.version, target, engine.folder, proposals)

    settings = settings_for(request)
    case = Case(
        engine,
        request.require_files(),
        target.hardware,
        target.assumed_driver,
        engine_arguments(settings.arguments),
        effort.compile_all,
        effort.timeout,
        scheduler=effort.scheduler,
        variables=request.variables,
        others=request.others,
        on_loaded=effort.on_loaded,
    )
    trials = Trials(case, partial(settings_for, request), effort.fresh)
    speedups = Speedups(settings, speed_rules(engine.version), target.gpu)
    wanted = [] if plain else list(speedups.by_default())
    if wanted and (best := trials.all_at_once(wanted)):
        first = best.passed
    else:
        undo = _without_own(request, settings_for)
        first = rehearse(case, tries=effort.tries, fresh=effort.fresh, undo=undo)
        best = _cured(first, settings, case)
        best = trials.add(best, wanted) if best.passed.ok else best
    untuned = None
    if best.passed.ok and not plain:
        untuned = make_fast(best, speedups, trials) if request.fast else best
        if not has_draft(untuned.settings) and (draft := speedups.separate_draft):
            hint = "" if request.fast or draft.loses else " --fast fetches and uses it."
            untuned = untuned.noting(f"{draft}{hint}")
        best = _tuned(untuned, trials)
        first = best.passed if first.ok else first
    if request.needs:
        left = f"The recipe was written for {listed(request.needs)}; none of that was run."
        first = first.model_copy(update={"unchecked": (left, *first.unchecked)})
    return Rehearsed(best.settings, trials, first, best.passed, untuned)


def settings_as_served(
    request: ModelRequest, runtime: Runtime, release: str, target: Target
) -> ServerSettings:
    """What `serve` would start with there: the rules, and whatever a rehearsal adds to them."""
    try:
        return rehearse_request(request, engine_in(runtime.folder), target, Effort()).settings
    except ArchwrightError as error:
        progress.note(f"going on without a rehearsal: {error.message}")
        return choose_settings(request, release, target, runtime.folder)


def _cured(first: Rehearsal, settings: ServerSettings, case: Case) -> Trial:
    cure = first.works_with
    if not (cure and first.verdict != "unknown" and _is_ours(cure, settings.request)):
        return Trial((), settings, first)
    settings = settings.with_cure(cure, f"Without it, a rehearsal fails: {first.error}")
    return Trial((), settings, rehearse(replace(case, arguments=(*case.arguments, *cure)), tries=0))


def winner_file(request: ModelRequest, case: Case) -> Path:
    return winner_path(request, case.hardware.id, case.engine.wheel)


def with_winner(start: Trial, winner: Winner, trials: Trials) -> Trial:
    if not winner.options:
        return start
    reason = f"--tune measured {winner.gain:.2f} times the speed with it."
    tuned = trials.add(
        start, [Speedup("the result of --tune", (Proposal(winner.options, reason),))]
    )
    if tuned.proposals == start.proposals:
        return tuned
    dropped = [f"--{name}" for name, value in winner.options.items() if value is None]
    return (
        tuned.noting(f"--tune found it faster to leave {listed(dropped)} to vLLM.")
        if dropped
        else tuned
    )


def _tuned(start: Trial, trials: Trials) -> Trial:
    winner = read_winner(winner_file(start.settings.request, trials.case))
    return with_winner(start, winner, trials) if winner else start


def _without_own(
    request: ModelRequest, settings_for: Callable[[ModelRequest], ServerSettings]
) -> dict[str, str]:
    """The value that each of the user's choices would have if they had left it to us."""
    own = [name for name in UNDONE if name in request.options]
    others = (o for o in split_options(engine_arguments(request.arguments)) if o.name not in own)
    bare = replace(request, arguments=tuple(word for option in others for word in option.words))
    ours = [word for setting in settings_for(bare).chosen for word in setting.words] if own else []
    return {name: str(options_in(ours).get(name, UNDONE[name])) for name in own}


def _is_ours(cure: Words, request: ModelRequest) -> bool:
    """Whether the cure may be applied unasked: it needs no more GPUs, and overrules nothing."""
    before, after = request.options, options_in((*request.arguments, *cure))
    kept = all(after.get(name) == value for name, value in before.items())
    return kept and "tensor-parallel-size" not in options_in(cure)
