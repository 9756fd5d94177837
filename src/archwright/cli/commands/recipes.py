"""archwright recipes"""

import json
from typing import Any

import click

from archwright.cli.output import finish, json_option, say, show_table
from archwright.core.resources import data_folder
from archwright.gpu.catalog import gpus_for
from archwright.recipe.catalog import all_recipes
from archwright.recipe.loading import RecipeFile
from archwright.recipe.schema import recipe_reference, recipe_schema

_COLUMNS = ("engine", "arch", "cpu", "torch", "cuda", "status", "gpus")


def _status(file: RecipeFile) -> str:
    """Our own recipes are all planned before they are shipped; nothing is known of another's."""
    if file.recipe.planned_only:
        return "plan only"
    return "buildable" if file.path.is_relative_to(data_folder("recipes").resolve()) else "untested"


def _row(file: RecipeFile) -> dict[str, Any]:
    recipe = file.recipe
    fields = {"engine", "arch", "cpu", "python", "torch", "triton", "cuda", "revision", "patches"}
    return {
        **recipe.model_dump(mode="json", include=fields),
        "version": recipe.version(),
        "status": _status(file),
        "gpus": [gpu.id for gpu in gpus_for(recipe.target) if recipe.cpu in gpu.cpus],
        "file": file.path,
    }


@click.command("recipes")
@click.option("--schema", is_flag=True, help="Print the JSON Schema of a recipe file instead.")
@click.option("--reference", is_flag=True, help="Print every key of a recipe, as Markdown.")
@json_option
def command(schema: bool, reference: bool, as_json: bool) -> None:
    """List the recipes.

    \b
    Example:
      archwright recipes --schema > recipe.schema.json
    """
    if schema:
        say(json.dumps(recipe_schema(), indent=2))
        return
    if reference:
        table = recipe_reference()
        finish({"reference": table}, as_json, lambda: say(table))
        return
    rows = [_row(file) for file in all_recipes()]
    cells = ([*(row[name] for name in _COLUMNS[:-1]), ", ".join(row["gpus"])] for row in rows)
    finish({"recipes": rows}, as_json, lambda: show_table(_COLUMNS, cells))
