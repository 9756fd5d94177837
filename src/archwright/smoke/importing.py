"""Adds up reports from other machines, and holds them against the checks of their recipe."""

from collections.abc import Sequence
from pathlib import Path

from archwright.core import progress
from archwright.core.errors import InputError
from archwright.gpu.catalog import dotted
from archwright.gpu.target import choose_target
from archwright.recipe.catalog import all_recipes
from archwright.recipe.loading import RecipeFile, load_recipe
from archwright.smoke.checks import Planner
from archwright.smoke.report import Outcome, SmokeReport, gather, read_report
from archwright.smoke.run import EXTENSIONS
from archwright.smoke.settings import read_settings
from archwright.smoke.subject import Subject


def import_reports(paths: Sequence[Path], recipe: Path | None = None) -> SmokeReport:
    """A check that the reports lack, or wrongly call inapplicable, counts as left out."""
    report = gather([read_report(path) for path in paths])
    outcomes = {check.name: check for check in report.checks}
    if recipe_file := _recipe_of(report, recipe):
        needed = _needed_checks(recipe_file, report)
    else:
        progress.note(
            f"there is no recipe {report.recipe} here, so the reports cannot count as complete; "
            "name its file with --recipe"
        )
        needed = ["recipe/checks"]
    for name in needed:
        if name not in outcomes or outcomes[name].status == "inapplicable":
            outcomes[name] = Outcome(name=name, status="unselected", summary="not in the reports")
    return report.model_copy(update={"checks": tuple(outcomes.values())})


def _recipe_of(report: SmokeReport, path: Path | None) -> RecipeFile | None:
    if not path:
        return next((file for file in all_recipes() if file.recipe.name == report.recipe), None)
    own = load_recipe(path)
    for file in map(own.for_cpu, (own.recipe.cpu, *own.recipe.other_cpus)):
        if file.recipe.name == report.recipe:
            return file
    raise InputError(f"the reports are for {report.recipe}, and {path} is {own.recipe.name}")


def _needed_checks(file: RecipeFile, report: SmokeReport) -> list[str]:
    if report.computed:
        name, target = report.computed.gpu, choose_target(report.computed.gpu)
    else:
        name, target = report.gpu, choose_target(arch=report.capability, driver=report.driver)
    if not file.recipe.target.runs_on(capability := target.gpu.capability):
        raise InputError(f"{report.recipe} does not run on {name} ({dotted(capability)})")
    planner = Planner(read_settings(file), file.recipe.engine, target, Path(), Path())
    checks = planner.checks(Subject(report.versions, Path(), ()), None)
    return [EXTENSIONS, *(check.name for check in checks if not check.inapplicable)]
