"""The options of `archwright install` that bring the user's own code in."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from archwright.builder.amending import amend_runtime
from archwright.builder.editable import Editable
from archwright.builder.editable.choices import install_checkout
from archwright.cli.diagnosis import explained
from archwright.cli.options import Command, models_option, scheduler_options
from archwright.cli.output import finish, say
from archwright.cli.source_options import externals_option, patch_options
from archwright.core.errors import InputError
from archwright.core.scheduler import Scheduler
from archwright.core.text import counted, listed
from archwright.environment.find import runtime_at
from archwright.environment.layout import DEFAULT_FOLDER, Runtime
from archwright.recipe.patch import Patch


def own_code_options(command: Command) -> Command:
    """Add --editable, --patch and --pr, and the options of a build, to `install`.

    With --editable, or with patches for an environment that exists, `command` is not called.
    """

    @patch_options
    @click.option(
        "--editable",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        help="Build this checkout and run its code. Run it again after editing a kernel.",
    )
    @models_option
    @externals_option
    @scheduler_options
    @functools.wraps(command)
    def chosen(
        editable: Path | None,
        models: tuple[str, ...],
        externals: str | None,
        scheduler: Scheduler,
        **rest: Any,
    ) -> None:
        names_wheel = any(rest[name] for name in ("named", "index", "wheels", "wheel", "version"))
        runtime = runtime_at(rest["venv"] or DEFAULT_FOLDER)
        if editable:
            if names_wheel or rest["patches"] or rest["warm"]:
                raise InputError("--editable builds your checkout, so it takes no wheel or patch")
            given = {name: rest[name] for name in ("arch", "cpu", "engine")}
            given |= {"models": models, "externals": externals}
            with explained(rest["as_json"]):
                done = install_checkout(editable, runtime.folder, given, scheduler)
            _show_editable(done, rest["as_json"])
        elif models or externals:
            raise InputError("--models and --externals are only for --editable")
        elif rest["patches"] and runtime.is_ours and not names_wheel:
            _show_patched(runtime, amend_runtime(runtime, rest["patches"]), rest["as_json"])
        else:
            command(**rest)

    return chosen


def _show_patched(runtime: Runtime, patches: Sequence[Patch], as_json: bool) -> None:
    added = [patch.name for patch in patches]
    version = runtime.manifest().version
    result = {"ok": True, "venv": runtime.folder, "version": version, "new": False, "added": added}
    done = f"Added {listed(added)} to" if added else "There was nothing to add to"
    finish(result, as_json, lambda: say(f"{done} {runtime.folder}, which has {version}"))


def _show_editable(done: Editable, as_json: bool) -> None:
    folder = done.runtime.folder

    def show() -> None:
        if done.new:
            say(f"{folder} now runs the code in {done.checkout}")
            say("Python edits need nothing. After editing a kernel, run this command again.")
        elif done.replaced:
            say(f"Compiled {counted(len(done.compiled), 'file')}; replaced {listed(done.replaced)}")
        else:
            say(f"{folder} is up to date with {done.checkout}")

    result = {
        "ok": True,
        "venv": folder,
        "python": done.runtime.python,
        "editable": done.checkout,
        "version": done.runtime.manifest().version,
        "new": done.new,
        "compiled": done.compiled,
        "replaced": done.replaced,
    }
    finish(result, as_json, show)
