"""An environment whose engine is the user's checkout, with its kernels rebuilt in place."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from archwright.builder.editable import links, rebuilding
from archwright.builder.editable.state import State, read_state, setup_digest, write_state
from archwright.builder.installed import changed_record
from archwright.builder.pipeline import build_wheel
from archwright.builder.request import Request
from archwright.core import progress
from archwright.core.errors import InputError
from archwright.core.scheduler import Scheduler
from archwright.environment.create import usable_path, write_hook
from archwright.environment.install import install
from archwright.environment.layout import Runtime, locked
from archwright.recipe.manifest import Manifest
from archwright.source.prepare import snapshot_of
from archwright.store import cache


@dataclass(frozen=True)
class Editable:
    runtime: Runtime
    checkout: Path
    new: bool
    """Whether the engine was built and installed whole, and not only brought up to date."""
    compiled: tuple[str, ...]
    """The files that were compiled in place."""
    replaced: tuple[str, ...]
    """The libraries that changed in the environment."""


def install_editable(
    checkout: Path,
    folder: Path,
    request_for: Callable[[State | None], Request],
    options: dict[str, list[str]],
    scheduler: Scheduler,
) -> Editable:
    """Make the environment, or bring it up to date with the checkout.

    `request_for` is called only if the whole engine must be built. `options` are the user's
    choices for that, which the environment remembers.
    """
    checkout = checkout.expanduser().resolve()
    runtime = Runtime(usable_path(folder.expanduser().resolve()))
    state = read_state(runtime)
    if state and state.checkout != checkout:
        raise InputError(
            f"{runtime.folder} belongs to the checkout {state.checkout}",
            fix="Name a new folder with --venv.",
        )
    if not state and runtime.folder.exists() and any(runtime.folder.iterdir()):
        raise InputError(
            f"{runtime.folder} exists and is not an editable environment, so it was left alone",
            fix="Name a new folder with --venv.",
        )
    if runtime.folder.is_relative_to(checkout) and not (checkout / ".git").exists():
        raise InputError("the environment cannot be inside a source that is not a git checkout")
    if state and (not options or options == state.options):
        with cache.exclusive(runtime.folder):
            write_hook(runtime, runtime.record())
            if rebuilding.sync(runtime, state):
                return _rebuilt(runtime, state, scheduler, new=False)
    request = request_for(state)
    state = State(
        checkout=checkout,
        options=options or (state.options if state else {}),
        release_folder=request.release_folder,
        defines=request.defines,
    )
    _install_whole(runtime, request, state, scheduler)
    with cache.exclusive(runtime.folder):
        state = state.model_copy(update={"setup": _setup_of(request)})
        rebuilding.prepare(runtime, state)
        write_state(runtime, state)
        return _rebuilt(runtime, state, scheduler, new=True)


def _snapshot(request: Request) -> Path:
    assert request.lock.custom
    assert request.lock.custom.source
    return snapshot_of(request.lock.custom.source)


def _setup_of(request: Request) -> str:
    """From the files as they were built: the checkout may have changed during the build."""
    return setup_digest(request.recipe, _snapshot(request))


def _install_whole(runtime: Runtime, request: Request, state: State, scheduler: Scheduler) -> None:
    existing = runtime.record_path.is_file()
    if existing and locked(runtime)[1].runtime != request.lock.runtime:
        raise InputError(
            f"your checkout now needs other packages than those in {runtime.folder}",
            fix="Make a new environment with --venv. Compiled files are reused.",
        )
    with tempfile.TemporaryDirectory(dir=cache.area("work"), prefix="editable-") as out:
        wheel = build_wheel(request, Path(out), scheduler).wheel
        if not existing:
            install(wheel, runtime.folder)
        with cache.exclusive(runtime.folder), progress.step("Linking your checkout in"):
            write_state(runtime, state)
            if existing:
                links.replace_engine(runtime, wheel)
            manifest = runtime.manifest()
            assert isinstance(manifest, Manifest)
            links.link_checkout(runtime, manifest, state.checkout, _snapshot(request))
            write_hook(runtime, changed_record(runtime, wheel.name, "editable"))


def _rebuilt(runtime: Runtime, state: State, scheduler: Scheduler, *, new: bool) -> Editable:
    compiled, replaced = rebuilding.rebuild(runtime, state, scheduler)
    return Editable(runtime, state.checkout, new, tuple(compiled), tuple(replaced))
