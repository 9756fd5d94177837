"""Makes a user's environment, after checking that it has room and would replace nothing."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from archwright.binary.wheel import Wheel
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.files import sha256_file, staged, sweep_partials
from archwright.core.findings import Finding
from archwright.core.text import format_size
from archwright.environment.create import make_runtime, usable_path
from archwright.environment.layout import Runtime, locked
from archwright.environment.patched import read_patched
from archwright.environment.state import note_as_installed
from archwright.environment.upkeep import make_private, repair
from archwright.environment.warm_archive import check_warm, unpack_warm
from archwright.recipe.lock import Lock
from archwright.store import cache, downloads
from archwright.wheels.official import describe_wheel

UNPACKED_PER_BYTE = 2.2


@dataclass(frozen=True)
class Installed:
    runtime: Runtime
    new: bool
    """False if this very wheel was there already."""
    findings: tuple[Finding, ...] = ()
    """What was restored in an environment that was there, and what its user has changed."""


def install(
    wheel: Path, folder: Path, warm: Path | None = None, arch: str | None = None
) -> Installed:
    """Make the environment at `folder`, which must be absent, empty, or have this same wheel.

    It shares no file with the cache. If it is there already, lost files are restored.
    """
    manifest = describe_wheel(wheel, arch)
    _, lock = locked(manifest)
    runtime = Runtime(usable_path(folder.expanduser().resolve()))
    folder = runtime.folder
    if warm:
        check_warm(warm, manifest)
    with cache.exclusive(folder):
        if was_made_from(runtime, wheel):
            if _has_other_engine(runtime, wheel):
                raise _occupied(folder, "has been changed since it was made")
            findings = repair(runtime, wheel)
            if warm:
                unpack_warm(warm, runtime, runtime.manifest())
            return Installed(runtime, new=False, findings=tuple(findings))
        if runtime.record_path.is_file():
            raise _occupied(folder, f"holds another wheel, {runtime.record().wheel}")
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise _occupied(folder, "exists and is not empty")
        if folder.is_mount() or folder == Path.cwd():
            raise _occupied(folder, "is a mount point or the current folder")
        sweep_partials(folder)
        _check_disk(lock, folder)
        with staged(folder) as partial:
            made = make_runtime(wheel, partial, final_folder=folder, arch=arch)
            make_private(made)
            if warm:
                unpack_warm(warm, made, manifest)
            note_as_installed(made)
    return Installed(runtime, new=True)


def was_made_from(runtime: Runtime, wheel: Path) -> bool:
    """Whether the folder is an environment of this very wheel, with or without added patches."""
    if not runtime.record_path.is_file():
        return False
    patched = read_patched(runtime)
    return (patched.wheel_sha256 if patched else runtime.record().sha256) == sha256_file(wheel)


def _has_other_engine(runtime: Runtime, wheel: Path) -> bool:
    """An engine that is only missing or damaged can be restored."""
    with Wheel(wheel) as opened:
        ours = opened.dist_info
    found = runtime.folder.glob(f"lib/*/site-packages/{ours.partition('-')[0]}-*.dist-info")
    patched = read_patched(runtime)
    own = {ours, *(Path(name).parent.name for name in (patched.files if patched else ()))}
    return any(path.name not in own for path in found)


def _occupied(folder: Path, why: str) -> InputError:
    return InputError(f"{folder} {why}, so it was left alone", fix="Name a new folder with --venv.")


def _check_disk(lock: Lock, folder: Path) -> None:
    pins = (*lock.runtime.conda, *lock.runtime.wheels)
    store = cache.area("downloads").parent
    nearest = next(parent for parent in folder.parents if parent.exists())
    missing = sum(pin.size or 0 for pin in pins if not downloads.stored(pin))
    needs = {store: missing * (1 + UNPACKED_PER_BYTE)}
    home = store if nearest.stat().st_dev == store.stat().st_dev else nearest
    needs[home] = needs.get(home, 0) + sum(pin.size or 0 for pin in pins) * UNPACKED_PER_BYTE
    for place, need in needs.items():
        if (free := shutil.disk_usage(place).free) < need:
            raise ArchwrightError(
                f"the environment needs {format_size(need)} in {place}, "
                f"and {format_size(free)} are free",
                fix="Free some space, or put --venv and ARCHWRIGHT_CACHE on a larger disk.",
            )
