"""Shows a plan."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from archwright.builder.request import Request
from archwright.cli.output import duration, say, show_findings, show_table
from archwright.core.text import format_size, listed
from archwright.plan import Plan
from archwright.plan.unit import Unit
from archwright.recipe.lock import Custom


def show_changes(request: Request, to_compile: Sequence[Unit], total: int) -> None:
    """Say what a build from the user's own source is made of, and what it would compile."""
    recipe, lock, custom = request.recipe, request.lock, request.lock.custom or Custom()
    source = f"release {recipe.engine}"
    if tree := custom.source:
        source = f"commit {tree.commit}" if tree.commit else "a folder"
        source += f", with files of hash {tree.sha256[:12]}"
    names = [unit.name for unit in to_compile]
    seconds = duration(sum(unit.cost.seconds for unit in to_compile))
    rows = {
        "Source": source,
        "Added patches": listed(patch.name for patch in custom.patches),
        "Dropped patches": listed(custom.lost),
        "Reused from": lock.official.file if lock.official else "",
        "Built from source": listed(recipe.built_externals),
        "To compile": f"{len(names)} of {total} files, {seconds} of CPU time: {listed(names, 5)}"
        if names
        else "nothing; the cache has every file",
    }
    for name, value in rows.items():
        if value:
            say(f"{name:18} {value}")
    say()


def show_plan(plan: Plan, *, files: bool = False) -> None:
    """Print the plan, with a row for each file if `files`, else for each kind of code."""
    groups: dict[tuple[str, ...], list[Unit]] = defaultdict(list)
    for unit in plan.units:
        groups[unit.target, unit.code, unit.name if files else ""].append(unit)
    show_table(
        ("Library", "Compiled for", "File" if files else "Files", "CPU time", "Memory"),
        (
            (
                target,
                code,
                name or len(units),
                duration(sum(unit.cost.seconds for unit in units)),
                format_size(max(unit.cost.memory for unit in units)),
            )
            for (target, code, name), units in groups.items()
        ),
    )
    if plan.skipped:
        say()
        show_table(
            ("Closed gate", "Line", "Admits", "Skipped"),
            (
                (
                    skipped.gate.variable,
                    skipped.gate.line,
                    skipped.gate.text.replace(";", " "),
                    listed([PurePosixPath(source).name for source in skipped.sources], 1),
                )
                for skipped in plan.skipped
            ),
        )
    estimate = plan.estimate
    say(
        f"\nWith nothing cached, {len(plan.units)} files take about "
        f"{duration(estimate.cpu_seconds)} of CPU time: {duration(estimate.wall_seconds)} with "
        f"-j {estimate.jobs}, in {format_size(estimate.peak_bytes)} of memory.\n"
    )
    show_findings(plan.findings)
    errors = sum(finding.severity == "error" for finding in plan.findings)
    say(f"{errors or 'No'} error{'' if errors == 1 else 's'} in the plan for {plan.arch}.")
