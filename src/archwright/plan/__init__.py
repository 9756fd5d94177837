"""Finds what is wrong with a configured build before anything is compiled."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from archwright.core import progress
from archwright.core.findings import Finding
from archwright.core.scheduler import Scheduler
from archwright.core.text import listed
from archwright.plan.architectures import check_architectures
from archwright.plan.configure import Workspace
from archwright.plan.estimate import replay
from archwright.plan.gates import Gates, read_gates, skipped_sources
from archwright.plan.guards import Guard, check_guards, read_guards
from archwright.plan.headers import check_cutlass, missing_header, report_missing, suspects
from archwright.plan.linkage import Links, check_linkage, read_links
from archwright.plan.outline import read_outline
from archwright.plan.preprocess import PreprocessError, read_sources
from archwright.plan.project import ConfiguredProject
from archwright.plan.report import Plan, Skipped
from archwright.plan.unit import Unit

__all__ = ["Plan", "check_plan", "plan_project"]


def check_plan(configured: Workspace, scheduler: Scheduler | None = None) -> Plan:
    """The plan of a configured workspace, with the cost for `scheduler`'s jobs and memory."""
    recipe = configured.recipe
    with progress.step("Checking the plan"):
        plan = plan_project(configured.project, scheduler or Scheduler())
    if "cutlass" not in recipe.built_externals:
        older = check_cutlass(configured.source, configured.root / "borrowed/cutlass/include")
        plan = plan.with_findings(older)
    if not recipe.planned_only:
        return plan
    stand_in = Finding(
        "stand-in-torch",
        "unchecked",
        f"Configured with torch {recipe.packages.stand_in_torch} standing in for {recipe.torch}. "
        "Gates, sources and guards are the release's own, but the recipe is planned, not built.",
    )
    return plan.with_findings([stand_in])


def plan_project(project: ConfiguredProject, scheduler: Scheduler) -> Plan:
    gates = read_gates(project)
    findings = [*check_architectures(project, gates), *_read_code(project, gates, scheduler.jobs)]
    skipped = (Skipped(gate.admits, tuple(skipped_sources(project, gate))) for gate in gates.blocks)
    return Plan(
        arch=project.arch,
        units=tuple(project.units),
        skipped=tuple(each for each in skipped if each.sources),
        estimate=replay([unit.cost for unit in project.units], scheduler.jobs, scheduler.memory),
        findings=tuple(sorted(findings, key=lambda finding: finding.severity != "error")),
    )


def _read_code(project: ConfiguredProject, gates: Gates, jobs: int) -> Iterator[Finding]:
    links: dict[Unit, Links] = {}
    guards: dict[Unit, list[Guard]] = {unit: [] for unit in project.units}
    outside: dict[Unit, set[str]] = {}
    unread: dict[Unit, str] = {}
    with read_sources(project) as sources:

        def read(unit: Unit) -> None:
            try:
                text = sources.preprocessed(unit)
                outside[unit] = sources.outside_headers(text)
                links[unit] = read_links(read_outline(text))
                guards[unit] = read_guards(project, sources, unit)
            except PreprocessError as error:
                unread[unit] = error.message

        with ThreadPoolExecutor(jobs) as pool:
            list(pool.map(read, project.units))
            doubted = [*suspects(project, outside), *unread]
            scans = zip(doubted, pool.map(partial(missing_header, project), doubted), strict=True)
            missing = {unit: found for unit, found in scans if found}
        yield from check_linkage(project, gates, sources, links)
    yield from check_guards(project, guards)
    yield from report_missing(missing)
    reasons = {unit.name: why for unit, why in unread.items() if unit not in missing}
    if names := sorted(reasons):
        yield Finding(
            "source-unread",
            "unchecked",
            f"{listed(names, 3)} could not be preprocessed ({reasons[names[0]]}). "
            "Guards there, and undefined functions in the same library, are not checked.",
        )
