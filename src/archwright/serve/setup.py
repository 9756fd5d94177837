"""Plans and makes an environment, by the cheapest way that gives a wheel that works."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from archwright.core.errors import InputError
from archwright.core.machine import host_cpu
from archwright.environment.adding import require_fit
from archwright.environment.create import usable_path
from archwright.environment.find import runtime_at
from archwright.environment.install import UNPACKED_PER_BYTE, install
from archwright.environment.layout import Runtime, locked
from archwright.environment.published_warm import fetch_warm
from archwright.environment.warm_archive import unpack_warm
from archwright.gpu.target import Target
from archwright.recipe import catalog
from archwright.recipe.loading import RecipeFile
from archwright.store import downloads
from archwright.store.pins import Pin
from archwright.warm.archives import archives_for
from archwright.wheels.choose import NoWheelError, WheelQuery, choose_wheel
from archwright.wheels.named import Source, sha256_of
from archwright.wheels.official import describe_wheel, official_of

BYTES_PER_SECOND = 25e6
"""The download speed that the plan's times assume."""


@dataclass(frozen=True)
class Expense:
    download: int = 0
    disk: float = 0
    work_seconds: float = 0

    @property
    def seconds(self) -> float:
        return self.work_seconds + self.download / BYTES_PER_SECOND


@dataclass(frozen=True)
class Way:
    text: str
    expense: Expense
    wheel: Callable[[], Source | None]
    """Gets the wheel, or None if this way has none."""


@dataclass(frozen=True)
class SetupPlan:
    target: Target
    folder: Path
    """Where the environment goes; if there is one already, the new one goes beside it."""
    release: str
    query: WheelQuery
    packages: Expense
    """The expense of the locked packages, which every way needs."""
    ways: tuple[Way, ...]
    """In the order in which they are tried."""
    weights: int = 0
    """The bytes of weights that are still to be downloaded."""
    reason: str | None = None
    """Why the environments that exist will not do."""

    @property
    def is_beside(self) -> bool:
        return runtime_at(self.folder).is_ours


def plan_setup(
    target: Target, query: WheelQuery, folder: Path, tried: Collection[Runtime] = ()
) -> SetupPlan:
    """Downloads nothing. The ways that lead to the wheel of one of `tried` are left out."""
    place = runtime_at(folder)
    folder = usable_path(place.folder)
    if folder.exists() and not (place.is_ours or (folder.is_dir() and not any(folder.iterdir()))):
        raise InputError(
            f"{folder} is not an environment that `archwright install` made, and is not empty",
            fix="Name a new folder with --venv.",
        )
    release, ways = query.release or catalog.releases()[0], list[Way]()
    file, hashes = _recipe_for(target, release), {runtime.record().sha256 for runtime in tried}
    info = official_of(file)
    require_fit(info, target.installed)
    pins = locked(info)[1].runtime
    with suppress(NoWheelError):
        found = choose_wheel(replace(query, index=None), target)
        name = found if isinstance(found, Path) else found.file
        if sha256_of(found) not in hashes:
            ways.append(Way(f"Use {name}", Expense(), lambda: found))
            release = Path(name).name.split("-")[1].partition("+")[0]
            if isinstance(found, Path) and catalog.release_folder(release):
                require_fit(own := describe_wheel(found), target.installed)
                pins = locked(own)[1].runtime
    complete = ways and isinstance(found, Path) and is_complete_build(found)
    if query.wheel is None and not complete:
        # It imports the whole builder, which a start in an existing environment has no use for.
        from archwright.serve.ways import other_ways

        ways += other_ways(target, query, file, tried)
    whole = sum(pin.size or 0 for pin in (*pins.conda, *pins.wheels))
    # The packages of a release without a lock are not known yet, and may all be other ones.
    is_locked = catalog.release_folder(release)
    missing = bytes_to_download([*pins.conda, *pins.wheels]) if is_locked else whole
    disk = missing + (missing + whole) * UNPACKED_PER_BYTE
    return SetupPlan(target, folder, release, query, Expense(missing, disk, 60), tuple(ways))


def is_complete_build(source: Path | Runtime) -> bool:
    """Whether no other wheel of its release could do better."""
    version = source.name.split("-")[1] if isinstance(source, Path) else source.record().version
    return len(version.partition("+")[2].split(".")) == 3


def install_from(plan: SetupPlan, wheel: Path, folder: Path) -> Runtime:
    """Make the environment, with every warm archive that fits it."""
    arch = _recipe_for(plan.target, plan.release).recipe.arch
    require_fit(info := describe_wheel(wheel, arch), plan.target.installed)
    archives = archives_for(info, plan.query.folder)
    if plan.query.index and not downloads.is_offline():
        archives += filter(None, [fetch_warm(plan.query.index, info)])
    runtime = install(wheel, folder, arch=arch).runtime
    for archive in archives:
        unpack_warm(archive, runtime, info)
    return runtime


def _recipe_for(target: Target, release: str) -> RecipeFile:
    """The recipe for the GPU; for a release without recipes, the default release's."""
    known = release if catalog.release_folder(release) else catalog.releases()[0]
    files = [file.for_cpu(host_cpu()) for file in catalog.recipes_of(known)]
    if fitting := [file for file in files if file.recipe.target.runs_on(target.gpu.capability)]:
        return min(fitting, key=lambda file: file.recipe.target.suffix != "a")
    raise InputError(f"there is no recipe for {target.card}", fix="See `archwright recipes`.")


def bytes_to_download(pins: Iterable[Pin]) -> int:
    return sum(pin.size or 0 for pin in set(pins) if not downloads.stored(pin))
