"""The ways to a wheel that is not on this machine, from the cheapest to the dearest."""

from collections.abc import Collection
from functools import partial
from pathlib import Path

from archwright.builder.new_release import find_or_start, recipe_for_wheel
from archwright.builder.pipeline import build_wheel
from archwright.builder.preflight import disk_needed
from archwright.builder.request import request_for
from archwright.core import progress
from archwright.core.machine import host_cpu
from archwright.core.scheduler import Scheduler
from archwright.environment.layout import Runtime
from archwright.gpu.target import Target
from archwright.plan.estimate import replay
from archwright.recipe import catalog
from archwright.recipe.loading import RecipeFile
from archwright.retarget.wheel import RetargetJob, retarget_wheel
from archwright.serve.setup import Expense, Way, bytes_to_download, is_complete_build
from archwright.source.costs import known_costs
from archwright.store import downloads, mirrors
from archwright.wheels.attestations import write_attestations
from archwright.wheels.choose import NoWheelError, WheelQuery, choose_wheel, index_address
from archwright.wheels.named import Source, obtain, official_wheel

_RETARGET_CPU_SECONDS = 1800


def other_ways(
    target: Target, query: WheelQuery, file: RecipeFile, tried: Collection[Runtime]
) -> list[Way]:
    """An index, the official wheel, that wheel retargeted, and a build."""
    release = query.release or catalog.releases()[0]
    versions = {runtime.record().version: runtime for runtime in tried}
    same = {name: each for name, each in versions.items() if name.partition("+")[0] == release}
    if any(map(is_complete_build, same.values())):
        return []
    request, scheduler, ways = request_for(file), Scheduler(), list[Way]()
    official = official_wheel(release, host_cpu())
    size, arch = official.size or 0, request.recipe.target
    if query.index and not downloads.is_offline():
        text = f"Take the wheel from {mirrors.without_credentials(index_address(query.index))}"
        wheel = partial(_published, query, target)
        ways.append(Way(f"{text}, if it has one", Expense(size, size * 3), wheel))
    if not same:
        text = f"Take the official vllm {release}, if the model passes a rehearsal on it"
        ways.append(
            Way(text, Expense(bytes_to_download([official]), size * 3, 120), lambda: official)
        )

    def retargeted() -> Path | None:
        source, cpu = obtain(official), host_cpu()
        job = RetargetJob(
            source, target.gpu, arch, (cpu,), recipe=recipe_for_wheel(source, arch, cpu)
        )
        made = retarget_wheel(job, query.folder, scheduler)
        write_attestations(made.path)
        return made.path

    def built() -> Path:
        wanted = request_for(find_or_start(str(arch), release, host_cpu(), None))
        write_attestations(wheel := build_wheel(wanted, query.folder, scheduler).wheel)
        return wheel

    if not any(".retarget." in version for version in same):
        text = f"Retarget the official wheel to {arch}, if the model passes a rehearsal on that"
        expense = Expense(0, size * 10, _RETARGET_CPU_SECONDS / scheduler.jobs)
        ways.append(Way(text, expense, retargeted))
    lock = request.lock
    tools = set(lock.build_pins(request.host)) - {lock.official, *lock.runtime.wheels}
    costs = list(known_costs(request.recipe, request.release_folder).values())
    seconds = replay(costs, scheduler.jobs, scheduler.memory).wall_seconds
    expense = Expense(bytes_to_download(tools), disk_needed(request), seconds)
    return [*ways, Way(f"Build vllm {release} for {arch} into {query.folder}/", expense, built)]


def _published(query: WheelQuery, target: Target) -> Source | None:
    try:
        return choose_wheel(query, target)
    except NoWheelError as error:
        progress.note(error.message)
        return None
