"""Rehearses a request with the settings that `serve` chooses for it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from archwright.core.scheduler import Scheduler
from archwright.core.text import listed
from archwright.engine.arguments import Words, engine_arguments, options_in, split_options
from archwright.engine.request import ModelRequest
from archwright.engine.settings import ServerSettings, choose_settings
from archwright.gpu.target import Target
from archwright.rehearse.alternatives import UNDONE
from archwright.rehearse.engine import Engine
from archwright.rehearse.rehearsal import TRIES, rehearse
from archwright.rehearse.report import Rehearsal
from archwright.rehearse.run import Case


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
    case: Case
    first: Rehearsal
    """The rehearsal without any cure."""
    final: Rehearsal
    """The rehearsal of `settings`."""


def rehearse_request(
    request: ModelRequest,
    engine: Engine,
    target: Target,
    effort: Effort,
    *,
    plain: bool = False,
    warmed: Collection[str] = (),
) -> Rehearsed:
    """With `plain`, vLLM gets only the user's arguments. `warmed` adds to the engine's modules."""

    def settings_for(request: ModelRequest) -> ServerSettings:
        if plain:
            return ServerSettings(request)
        ready = [*engine.warmed, *warmed]
        return choose_settings(request, engine.version, target, ready, engine.folder)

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
    undo = _without_own(request, settings_for)
    first = final = rehearse(case, tries=effort.tries, fresh=effort.fresh, undo=undo)
    if first.works_with and first.verdict != "unknown" and _is_ours(first.works_with, request):
        settings = settings.with_cure(
            first.works_with, f"Without it, a rehearsal fails: {first.error}"
        )
        final = rehearse(replace(case, arguments=(*case.arguments, *first.works_with)), tries=0)
    if request.needs:
        left = f"The recipe was written for {listed(request.needs)}; none of that was run."
        first = first.model_copy(update={"unchecked": (left, *first.unchecked)})
    return Rehearsed(settings, case, first, final)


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
