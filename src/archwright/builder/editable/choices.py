"""Turns the user's choices for an editable environment into a build request."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from archwright.builder.editable import Editable, install_editable
from archwright.builder.editable.state import State
from archwright.builder.model_needs import rehearse_models
from archwright.builder.new_release import find_or_start
from archwright.builder.request import Request, request_for
from archwright.core.machine import host_cpu
from archwright.core.scheduler import Scheduler
from archwright.environment.registry import remember
from archwright.source.custom.changes import Changes


def install_checkout(
    checkout: Path,
    folder: Path,
    given: Mapping[str, str | Sequence[str] | None],
    scheduler: Scheduler,
) -> Editable:
    """Make or update an editable environment.

    `given` has `arch`, `cpu`, `engine`, `externals` and `models`. If none is set, the choices that
    the environment remembers apply.
    """
    options = {
        name: [value] if isinstance(value, str) else list(value)
        for name, value in given.items()
        if value
    }

    def request(state: State | None) -> Request:
        chosen = options or (state.options if state else {})
        arch, cpu, engine, externals = (
            next(iter(chosen.get(name, ())), None)
            for name in ("arch", "cpu", "engine", "externals")
        )
        file = find_or_start(arch, engine, cpu or host_cpu(), None)
        models = chosen.get("models", [])
        changes = Changes(source=str(checkout), externals=externals)
        return request_for(file, models, changes=changes, rehearsed=rehearse_models(file, models))

    done = install_editable(checkout, folder, request, options, scheduler)
    remember(folder)
    return done
