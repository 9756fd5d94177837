"""archwright build"""

from pathlib import Path

import click

from archwright.build.pipeline import build_wheel
from archwright.build.request import request_for
from archwright.cli.build_report import explained, show_built
from archwright.cli.options import download_options, recipe_options, scheduler_options
from archwright.cli.output import finish, json_option
from archwright.core.scheduler import Scheduler
from archwright.publish.attestations import write_attestations
from archwright.recipe.loading import RecipeFile


@click.command("build")
@recipe_options
@click.option("--models", multiple=True, help="Only the kernels of these: gpt-oss,qwen-vl.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="wheels",
    show_default=True,
    help="The folder for the wheel.",
)
@scheduler_options
@download_options
@json_option
def command(
    recipe_file: RecipeFile, models: tuple[str, ...], out: Path, scheduler: Scheduler, as_json: bool
) -> None:
    """Build a locked, native, audited wheel. Run it again to resume."""
    with explained(as_json):
        built = build_wheel(request_for(recipe_file, models), out, scheduler)
    attestations = write_attestations(built.wheel)
    result = {"ok": True, **built.model_dump(mode="json"), "attestations": attestations}
    finish(result, as_json, lambda: show_built(built))
