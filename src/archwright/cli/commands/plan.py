"""archwright plan"""

from dataclasses import replace
from functools import partial

import click

from archwright.builder.compiling import UnitCompiler
from archwright.builder.model_needs import rehearse_models
from archwright.builder.new_release import find_or_start
from archwright.builder.request import request_to_plan
from archwright.cli.options import download_options, recipe_options, scheduler_options
from archwright.cli.output import finish, json_option
from archwright.cli.plan_report import show_changes, show_plan
from archwright.cli.source_options import engine_refs, source_options
from archwright.core.scheduler import Scheduler
from archwright.plan import check_plan
from archwright.plan.configure import configure, workspace
from archwright.plan.generation import check_generation
from archwright.recipe.loading import RecipeFile
from archwright.recipe.lock import Custom
from archwright.recipe.patch import patches_digest
from archwright.source.custom.changes import Changes


@click.command("plan")
@engine_refs
@partial(recipe_options, find=find_or_start)
@source_options
@click.option("--no-patches", is_flag=True, help="Plan the release as it was published.")
@click.option("--models", multiple=True, help="Only the kernels of these: gpt-oss,ORG/NAME.")
@click.option("--files", is_flag=True, help="List every file.")
@scheduler_options
@download_options
@json_option
def command(
    recipe_file: RecipeFile,
    changes: Changes,
    no_patches: bool,
    models: tuple[str, ...],
    files: bool,
    scheduler: Scheduler,
    as_json: bool,
) -> None:
    """Show what a build would compile, and find its faults without compiling.

    \b
    Example:
      archwright plan --arch gb10
      archwright plan --arch gb10 --engine main
    """
    if models and no_patches:
        raise click.UsageError("--models needs the patches, so it cannot go with --no-patches")
    file = replace(recipe_file, patch_files=()) if no_patches else recipe_file
    rehearsed = rehearse_models(recipe_file, models)
    request = request_to_plan(file, models, changes=changes, rehearsed=rehearsed)
    recipe, lock, custom = request.recipe, request.lock, request.lock.custom or Custom()
    with workspace(recipe, lock, request.patches, request.release_folder, "plan") as space:
        configured = configure(space, request.defines, as_published=no_patches)
        plan = check_plan(configured, scheduler)
        to_compile = UnitCompiler(configured, scheduler).missing(configured.units)
        plan = plan.with_findings(check_generation(configured, request.defines))
    result = {
        **plan.to_json(),
        "engine": recipe.engine,
        "cpu": recipe.cpu,
        "patches": [patch.name for patch in (*request.patches, *custom.patches)],
        "dropped_patches": custom.lost,
        "patches_digest": patches_digest(request.patches),
        "lock_digest": lock.digest,
        "custom": lock.custom is not None,
        "commit": custom.source and custom.source.commit,
        "externals_from": lock.official and lock.official.file,
        "built_externals": list(recipe.built_externals),
        "to_compile": [unit.name for unit in to_compile],
        "models": list(request.selection.names) if request.selection else [],
        "planned_only": recipe.planned_only,
    }

    def show() -> None:
        if lock.custom:
            show_changes(request, to_compile, len(plan.units))
        show_plan(plan, files=files)

    finish(result, as_json, show, ok=plan.ok)
