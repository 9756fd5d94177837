"""Checks disk and memory before an hour is spent."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from archwright.builder.request import Request
from archwright.core import progress
from archwright.core.errors import ArchwrightError
from archwright.core.text import format_size
from archwright.plan.unit import Unit
from archwright.store import cache, downloads
from archwright.toolchain.install import toolchain_key

_UNPACKED_PER_BYTE = 1.9
_ENGINE_WORK = 2 * 10**9
_CANARY_WORK = 10**8


def disk_needed(request: Request) -> int:
    """Bytes that the build will add to the cache."""
    need = _ENGINE_WORK if request.lock.sdist else _CANARY_WORK
    if (cache.area("toolchains") / toolchain_key(request.lock, request.host)).exists():
        return need
    for pin in request.lock.build_pins(request.host):
        if not (path := downloads.stored(pin)):
            need += int((pin.size or 0) * (1 + _UNPACKED_PER_BYTE))
        elif not path.is_relative_to(cache.cache_root()):
            need += int((pin.size or 0) * _UNPACKED_PER_BYTE)
    return need


def check_disk(request: Request, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    wheel = (request.lock.official and request.lock.official.size) or 10**7
    places = (
        (cache.area("work").parent, disk_needed(request), "ARCHWRIGHT_CACHE"),
        (out, wheel, "--out"),
    )
    for folder, need, way in places:
        if (free := shutil.disk_usage(folder).free) < need:
            raise ArchwrightError(
                f"the build needs {format_size(need)} in {folder}; {format_size(free)} are free",
                fix=f"Free some space (see `archwright cache`), or choose another disk with {way}.",
            )


def check_memory(units: Sequence[Unit], memory: int) -> None:
    """Refuse at once if a file cannot fit; warn if it is close."""
    largest = max(units, key=lambda unit: unit.cost.memory, default=None)
    if largest is None or largest.cost.memory <= memory:
        return
    text = (
        f"{largest.name} is expected to need {format_size(largest.cost.memory)} of memory, "
        f"and {format_size(memory)} are usable"
    )
    if largest.cost.memory > 1.5 * memory and largest.cost.memory > 2 * 10**9:
        raise ArchwrightError(
            text, fix="Stop other programs, or add swap and pass the total as --memory."
        )
    progress.note(f"{text}; it will run alone")
