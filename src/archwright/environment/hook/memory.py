"""The machine's memory, and the limits of our control groups."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def _numbers(path: Path) -> dict[str, int]:
    rows = map(str.split, path.read_text().splitlines())
    return {row[0].rstrip(":"): int(row[1]) for row in rows}


def pools(root: Path = Path("/")) -> Iterator[tuple[int, int]]:
    """Total and available bytes: of the machine, then under each lower limit.

    The page cache counts as available.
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
                        stat = _numbers(folder / "memory.stat")
                        cached = stat[f"{prefix}active_file"] + stat[f"{prefix}inactive_file"]
                        yield limit, limit - int((folder / usage_file).read_text()) + cached
