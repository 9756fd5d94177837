"""Chooses what a smoke test runs: the GPU, the recipe whose checks apply, and the environment."""

from dataclasses import dataclass, replace
from pathlib import Path

from archwright.binary.wheel import require_installable_name
from archwright.core import progress
from archwright.core.errors import ArchwrightError
from archwright.core.machine import host_cpu
from archwright.core.text import listed
from archwright.environment.adding import compatibility_findings
from archwright.environment.find import cached_runtime, find_python, known_runtimes
from archwright.environment.layout import Runtime
from archwright.gpu.catalog import dotted
from archwright.gpu.detect import all_installed_gpus
from archwright.gpu.target import Target, own_target
from archwright.recipe.catalog import find_recipe, parse_release, release_folder
from archwright.recipe.loading import RecipeFile
from archwright.wheels.choose import NoWheelError, WheelQuery, choose_wheel
from archwright.wheels.named import ENGINE, locate, obtain
from archwright.wheels.official import describe_wheel


@dataclass(frozen=True)
class Tested:
    recipe_file: RecipeFile
    target: Target
    python: Path
    wheel: Path | None = None
    """If set, this must be what is installed for `python`."""

    @property
    def runtime(self) -> Runtime:
        return Runtime(self.python.parent.parent)


def choose_tested(
    *,
    wheel: str | None,
    index: str | None,
    engine: str | None,
    arch: str | None,
    recipe: Path | None,
    python: str | None,
) -> Tested:
    """Without a wheel or a Python: the best wheel in wheels/, or else the usual environment."""
    query = WheelQuery(engine=engine, index=index)
    named = None if wheel is None else locate(wheel, host_cpu())
    if named and not python:
        require_installable_name(named)
    if not own_target():
        raise _nothing_tested(
            "CUDA_VISIBLE_DEVICES hides every GPU"
            if all_installed_gpus()
            else "this machine has no NVIDIA GPU with a working driver",
            "Without a GPU, use `archwright audit`, `load` and `rehearse`.",
        )
    file = find_recipe(arch, query.release, host_cpu(), recipe)
    if not (target := own_target(file.recipe.target)):
        found = {f"{gpu.name} ({dotted(gpu.capability)})" for gpu in all_installed_gpus()}
        raise _nothing_tested(
            f"code for {file.recipe.arch} does not run on this machine's {listed(sorted(found))}",
            "Leave out --arch to test the recipe for this GPU.",
        )
    if python:
        tested = Tested(file, target, find_python(python), named)
    else:
        wanted = replace(target, arch=file.recipe.target) if arch or recipe else target
        query = replace(query, recipe=file.recipe if recipe else None)
        tested = Tested(file, target, _environment(named, query, wanted).python)
    installed = tested.runtime
    if not (recipe or query.engine) and installed.is_ours:
        release = str(parse_release(installed.record().version))
        if installed.record().wheel.startswith(f"{ENGINE}-") and release_folder(release):
            return replace(tested, recipe_file=find_recipe(file.recipe.arch, release, host_cpu()))
    return tested


def _environment(wheel: Path | None, query: WheelQuery, target: Target) -> Runtime:
    try:
        wheel = wheel or obtain(choose_wheel(query, target))
    except NoWheelError:
        if query.index or query.recipe or not (known := known_runtimes(target, query.release)):
            raise
        progress.note(f"testing the environment {known[0].folder}")
        return known[0]
    for finding in compatibility_findings(describe_wheel(wheel), target.installed):
        if finding.severity == "error":
            raise ArchwrightError(finding.message, fix=finding.fix)
    return cached_runtime(wheel)


def _nothing_tested(why: str, fix: str) -> ArchwrightError:
    return ArchwrightError(f"{why}, so nothing was tested", fix=fix)
