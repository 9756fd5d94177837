"""Sets a machine up for serving, by the cheapest way that gives a wheel that works."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from archwright.builder.pipeline import build_wheel
from archwright.builder.preflight import disk_needed
from archwright.builder.request import request_for
from archwright.core import progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.machine import host_cpu
from archwright.core.scheduler import Scheduler
from archwright.environment.create import usable_path
from archwright.environment.install import compatibility_findings, install
from archwright.environment.layout import Runtime, locked
from archwright.environment.published_warm import fetch_warm
from archwright.environment.warm_archive import archive_name
from archwright.gpu.detect import InstalledGpu
from archwright.plan.estimate import replay
from archwright.recipe.catalog import recipes_of, releases
from archwright.recipe.loading import RecipeFile
from archwright.source.costs import known_costs
from archwright.store import downloads, mirrors
from archwright.store.pins import Pin
from archwright.wheels.choose import choose_wheel
from archwright.wheels.official import WheelInfo, describe_wheel, official_of

WHEELS = Path("wheels")
BYTES_PER_SECOND = 25e6
"""The download speed that the plan's times assume."""
_UNPACKED_PER_BYTE = 2.2


@dataclass(frozen=True)
class Cost:
    download: int = 0
    disk: float = 0
    work_seconds: float = 0

    @property
    def seconds(self) -> float:
        return self.work_seconds + self.download / BYTES_PER_SECOND


@dataclass(frozen=True)
class Way:
    text: str
    cost: Cost
    wheel: Callable[[], Path | None]
    """Gets the wheel, or None if this way has none that works."""


@dataclass(frozen=True)
class Setup:
    gpu: InstalledGpu
    folder: Path
    index: str | None
    packages: Cost
    """Of the locked packages, which every way needs."""
    ways: tuple[Way, ...]
    """In the order in which they are tried."""


def plan_setup(
    gpu: InstalledGpu, folder: Path, index: str | None, passes: Callable[[Path], bool]
) -> Setup:
    """Downloads nothing. `passes` will be asked whether the official wheel is good enough."""
    folder = usable_path(folder.expanduser().resolve())
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(
            f"{folder} is not an environment that `archwright install` made, and is not empty",
            fix="Name a new folder with --venv.",
        )
    files = _recipes_for(gpu)
    if wheel := _first_wheel(files, None):
        info, ways = describe_wheel(wheel), [Way(f"Use {wheel}", Cost(), lambda: wheel)]
    else:
        info, ways = official_of(files[0]), _other_ways(files, index, passes)
    _require_fit(info, gpu)
    pins = locked(info)[1].runtime
    missing = _missing([*pins.conda, *pins.wheels])
    whole = sum(pin.size or 0 for pin in (*pins.conda, *pins.wheels))
    disk = missing + (missing + whole) * _UNPACKED_PER_BYTE
    return Setup(gpu, folder, index, Cost(missing, disk, 60), tuple(ways))


def set_up(setup: Setup) -> Runtime:
    """Downloads and compiles are cached, so a second call goes on where the first stopped."""
    if not (wheel := next(filter(None, (way.wheel() for way in setup.ways)), None)):
        raise ArchwrightError(f"found no wheel for {setup.gpu.name}")
    arch = _recipes_for(setup.gpu)[0].recipe.arch
    info = describe_wheel(wheel, arch)
    _require_fit(info, setup.gpu)
    warm: Path | None = local if (local := WHEELS / archive_name(info)).is_file() else None
    if not warm and setup.index and not downloads.is_offline():
        warm = fetch_warm(setup.index, info)
    return install(wheel, setup.folder, warm, arch).runtime


def _recipes_for(gpu: InstalledGpu) -> list[RecipeFile]:
    """Those of the newest release that run on the GPU, its own architecture first."""
    files = [file.for_cpu(host_cpu()) for file in recipes_of(releases()[0])]
    if fitting := [file for file in files if file.recipe.target.runs_on(gpu.capability)]:
        return sorted(fitting, key=lambda file: file.recipe.target.suffix != "a")
    raise InputError(f"there is no recipe for {gpu.name}", fix="See `archwright recipes`.")


def _require_fit(info: WheelInfo, gpu: InstalledGpu) -> None:
    for finding in compatibility_findings(info, [gpu]):
        if finding.severity == "error":
            raise InputError(finding.message, fix=finding.fix)


def _first_wheel(files: list[RecipeFile], index: str | None) -> Path | None:
    for file in files:
        with suppress(InputError):
            return choose_wheel(file, index, WHEELS)
    return None


def _missing(pins: Iterable[Pin]) -> int:
    return sum(pin.size or 0 for pin in set(pins) if not downloads.stored(pin))


def _other_ways(
    files: list[RecipeFile], index: str | None, passes: Callable[[Path], bool]
) -> list[Way]:
    request, scheduler = request_for(files[0]), Scheduler()
    lock, ways = request.lock, []
    size = (lock.official and lock.official.size) or 0
    if index and not downloads.is_offline():
        address = mirrors.checked_address(index, "--index")
        text = f"Take the wheel from {mirrors.without_credentials(address)}, if it has one"
        ways.append(Way(text, Cost(size, size * 3), partial(_first_wheel, files, address)))
    if pin := lock.official:

        def official() -> Path | None:
            if passes(wheel := downloads.fetch(pin)):
                return wheel
            progress.note("the official wheel will not do, so one is built")
            return None

        text = f"Take the official {pin.name} {pin.version}, if the model passes a rehearsal on it"
        ways.append(Way(text, Cost(_missing([pin]), size * 3, 120), official))
    tools = set(lock.build_pins(request.host)) - {lock.official, *lock.runtime.wheels}
    costs = list(known_costs(request.recipe, request.release_folder).values())
    seconds = replay(costs, scheduler.jobs, scheduler.memory).wall_seconds
    ways.append(
        Way(
            f"Build {request.recipe.name} into {WHEELS}/",
            Cost(_missing(tools), disk_needed(request), seconds),
            lambda: build_wheel(request, WHEELS, scheduler).wheel,
        )
    )
    return ways
