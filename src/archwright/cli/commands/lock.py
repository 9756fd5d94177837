"""archwright lock"""

from dataclasses import asdict
from pathlib import Path

import click

from archwright.builder.new_release import Started, start_recipes
from archwright.builder.request import request_for
from archwright.cli.output import finish, json_option, say, show_table
from archwright.cli.plan_report import show_plan
from archwright.cli.source_options import as_ref, at_ref, externals_option
from archwright.core.errors import InputError
from archwright.core.machine import parse_cpu
from archwright.plan import check_plan
from archwright.plan.configure import configure, workspace
from archwright.plan.generation import check_generation
from archwright.recipe import catalog
from archwright.recipe.loading import RecipeFile
from archwright.recipe.lock import write_lock
from archwright.recipe.locking import lock_all
from archwright.source.custom.changes import Changes


@click.command("lock")
@click.option("--arch", help="Only this architecture's recipe.  [default: all of the release]")
@click.option(
    "--engine", help="A release, branch, commit, or `canary`.  [default: the newest recipe]"
)
@click.option("--cpu", help="Only for this CPU.  [default: each that the recipe names]")
@click.option("--recipe", type=click.Path(path_type=Path), help="A recipe file of your own.")
@click.option("--upgrade", is_flag=True, help="Resolve again even if the lock is current.")
@click.option("--check", is_flag=True, help="Write nothing; fail if a lock is missing or stale.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where a new release's folder or a commit's lock goes.  "
    "[default: among your own recipes, or wheels]",
)
@externals_option
@json_option
def command(
    arch: str | None,
    engine: str | None,
    cpu: str | None,
    recipe: Path | None,
    upgrade: bool,
    check: bool,
    out: Path | None,
    externals: str | None,
    as_json: bool,
) -> None:
    """Pin every input by SHA-256. For a release without recipes, start them and plan.

    \b
    Example:
      archwright lock --engine 0.34.0
      archwright lock --engine main --arch gb10
    """
    if not check and (ref := as_ref(engine)):
        changes = Changes(source=at_ref(ref), externals=externals)
        _lock_commit(catalog.find_recipe(arch, None, cpu, recipe), changes, out, as_json)
        return
    if externals:
        raise InputError("--externals is only for a branch or commit")
    if engine and not (recipe or check or catalog.release_folder(engine)):
        folder = (out or catalog.user_recipes()) / str(catalog.parse_release(engine))
        _start(start_recipes(engine, folder), arch, cpu, as_json)
        return
    if out:
        raise InputError("--out is only for a release that has no recipes yet")
    if recipe or arch:
        files = [catalog.find_recipe(arch, engine, None, recipe)]
    else:
        files = catalog.recipes_of(engine or catalog.releases()[0])
    states = lock_all(_for_cpus(files, cpu), upgrade=upgrade, write=not check)
    ok = not {"missing", "stale"} & {*states.values()}
    result = {"ok": ok, "locks": [{"file": path, "state": s} for path, s in states.items()]}
    finish(result, as_json, lambda: show_table(("lock", "state"), states.items()), ok=ok)


def _lock_commit(file: RecipeFile, changes: Changes, out: Path | None, as_json: bool) -> None:
    request = request_for(file, changes=changes)
    path = (out or Path("wheels")).resolve() / request.lock_name
    write_lock(request.lock, path)
    again = f"archwright build --arch {file.recipe.arch} --cpu {file.recipe.cpu} --lock {path}"
    result = {"ok": True, "locks": [{"file": path, "state": "written"}], "version": request.version}
    finish(result, as_json, lambda: say(f"Locked {request.version}. Build it with:\n  {again}"))


def _for_cpus(files: list[RecipeFile], cpu: str | None) -> list[RecipeFile]:
    return [
        file.for_cpu(each)
        for file in files
        for each in ([parse_cpu(cpu)] if cpu else [file.recipe.cpu, *file.recipe.other_cpus])
    ]


def _start(started: Started, arch: str | None, cpu: str | None, as_json: bool) -> None:
    files = catalog.recipes_in(started.folder)
    lock_all(_for_cpus(files, cpu))
    (file, *_) = _for_cpus([catalog.choose(files, arch) if arch else files[0]], cpu)
    with workspace(file.recipe, file.lock(), file.patches(), started.folder, "plan") as space:
        configured = configure(space)
        plan = check_plan(configured).with_findings(check_generation(configured))

    trials = [{"patch": t.patch, "result": t.result, "detail": t.detail} for t in started.patches]

    def show() -> None:
        say(f"Recipes for {file.recipe.engine}, started from {started.based_on}: {started.folder}")
        say(f"torch {started.torch}, CUDA {started.cuda}, CUTLASS {started.cutlass or 'unknown'}\n")
        pins = ((name, ", ".join(tags)) for name, tags in started.externals.items())
        show_table(("external", "pinned at"), pins)
        say()
        show_table(("patch", "result", ""), (trial.values() for trial in trials))
        say()
        show_plan(plan)
        if not plan.ok:
            say(f"The recipes cannot be built until patches in {started.folder} cure these errors.")

    result = {"ok": plan.ok, **asdict(started), "patches": trials, "plan": plan.to_json()}
    finish(result, as_json, show, ok=plan.ok)
