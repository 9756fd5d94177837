"""Measures the memory of the machine and of our control groups, and decides how much vLLM gets."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

LARGEST_SHARE = 0.7
"""The most that vLLM gets by default where the GPU shares its memory with the CPU."""
STOPPED_STATUS = 50
"""The exit status of a server that the guard has stopped."""
RESERVE_VARIABLE = "ARCHWRIGHT_MEMORY_RESERVE"

_RESERVE = 10**10
"""DGX Sparks have frozen with 6 to 9 GB left."""
_WORKING_ROOM = 8 << 30
"""vLLM needs this outside its share: for its Python processes, its image cache and a compile."""
_SMALL_MACHINE_PART = 0.15
_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def memory_share(total: int, available: int, reserve: int | None = None) -> float:
    """The `--gpu-memory-utilization` for a GPU that shares the CPU's memory; 0 if none is left.

    All sizes are in bytes. The share leaves the guard's `reserve` and the server's working room.
    """
    room = available - margin(total, reserve)
    return max(0.0, min(LARGEST_SHARE, 100 * room // total / 100))


def margin(total: int, reserve: int | None = None) -> int:
    """The bytes that `memory_share` leaves available."""
    kept = default_reserve(total) if reserve is None else reserve
    return kept + min(_WORKING_ROOM, int(total * _SMALL_MACHINE_PART))


def default_reserve(total: int) -> int:
    """The guard stops the engine when fewer bytes than this are available on the machine."""
    return min(_RESERVE, int(total * _SMALL_MACHINE_PART))


def chosen_reserve() -> int | None:
    """The reserve that the user has set, in bytes. Zero turns the guard off."""
    if not (text := os.environ.get(RESERVE_VARIABLE, "").strip()):
        return None
    with contextlib.suppress(ValueError, OverflowError):
        if (reserve := int(float(text.upper().rstrip("GIB")) * 1e9)) >= 0:
            return reserve
    raise ValueError(f"{RESERVE_VARIABLE} is {text!r}, which is not a number of gigabytes")


def pools(root: Path = Path("/")) -> Iterator[tuple[int, int]]:
    """Total and available bytes: of the machine, then under each lower limit.

    The page cache and the kernel's reclaimable caches count as available.
    """
    machine = _numbers(root / "proc/meminfo")
    total = machine["MemTotal"] << 10
    yield total, machine["MemAvailable"] << 10
    with contextlib.suppress(OSError):
        for membership in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, path = membership.split(":", 2)
            group = Path(path.lstrip("/"))
            for name in (group, *group.parents) if controller in _FILES else ():
                folder = root / "sys/fs/cgroup" / controller / name
                limit_file, usage_file, prefix = _FILES[controller]
                with contextlib.suppress(OSError, ValueError, KeyError):
                    if (limit := int((folder / limit_file).read_text())) < total:
                        used = int((folder / usage_file).read_text())
                        yield limit, limit - used + _reclaimable(folder, prefix)


def _reclaimable(group: Path, prefix: str) -> int:
    stat = _numbers(group / "memory.stat")
    kernel = stat.get("slab_reclaimable", 0)
    # cgroup v1 gives only the sum of the kernel's memory, most of which is cached inodes and names.
    with contextlib.suppress(FileNotFoundError):
        kernel = int((group / "memory.kmem.usage_in_bytes").read_text())
    return stat[f"{prefix}active_file"] + stat[f"{prefix}inactive_file"] + kernel


def _numbers(path: Path) -> dict[str, int]:
    rows = map(str.split, path.read_text().splitlines())
    return {row[0].rstrip(":"): int(row[1]) for row in rows}
