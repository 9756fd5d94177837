"""archwright build"""

from functools import partial
from pathlib import Path

import click

from archwright.builder.model_needs import rehearse_models
from archwright.builder.new_release import find_or_start
from archwright.builder.pipeline import build_wheel
from archwright.builder.request import request_for
from archwright.cli.build_report import show_built
from archwright.cli.diagnosis import explained
from archwright.cli.options import (
    download_options,
    models_option,
    recipe_options,
    scheduler_options,
    wheel_folder_option,
)
from archwright.cli.output import finish, json_option
from archwright.cli.sharing_options import sharing_options
from archwright.cli.source_options import engine_refs, source_options
from archwright.core import progress
from archwright.core.scheduler import Scheduler
from archwright.recipe.loading import RecipeFile
from archwright.recipe.lock import write_lock
from archwright.source.custom.changes import Changes
from archwright.wheels.attestations import write_attestations


@click.command("build")
@engine_refs
@partial(recipe_options, find=find_or_start)
@source_options
@models_option
@wheel_folder_option
@scheduler_options
@download_options
@sharing_options
@json_option
def command(
    recipe_file: RecipeFile,
    changes: Changes,
    models: tuple[str, ...],
    out: Path,
    scheduler: Scheduler,
    as_json: bool,
) -> None:
    """Build a locked, native, audited wheel. Run it again to resume.

    \b
    Example:
      archwright build --arch gb10
      archwright build --arch gb10 --engine main --pr 40923
    """
    rehearsed = rehearse_models(recipe_file, models)
    request = request_for(recipe_file, models, changes=changes, rehearsed=rehearsed)
    lock = out.resolve() / request.lock_name
    if request.lock.custom:
        write_lock(request.lock, lock)
        progress.note(f"to repeat this build: --lock {lock}")
    with explained(as_json):
        built = build_wheel(request, out, scheduler)
    attestations = write_attestations(built.wheel)
    result = {"ok": True, **built.model_dump(mode="json"), "attestations": attestations}
    result["lock"] = lock if request.lock.custom else recipe_file.lock_path
    finish(result, as_json, lambda: show_built(built))
