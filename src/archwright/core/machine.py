"""This machine's CPU, and the cores and memory that its control groups allow us."""

import math
import os
import platform
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import psutil

from archwright.core.errors import InputError

Cpu = Literal["aarch64", "x86_64"]
CPUS: tuple[Cpu, ...] = ("aarch64", "x86_64")

_SPELLINGS: dict[str, Cpu] = {
    "aarch64": "aarch64",
    "arm64": "aarch64",
    "amd64": "x86_64",
    "x86-64": "x86_64",
    "x86_64": "x86_64",
}


def parse_cpu(text: str) -> Cpu:
    try:
        return _SPELLINGS[text.strip().lower()]
    except KeyError:
        raise InputError(f"unknown CPU {text!r}", fix="Use aarch64 or x86_64.") from None


def host_cpu() -> Cpu:
    return parse_cpu(platform.machine())


def _group_files(root: Path, controller: str, name: str) -> Iterator[list[str]]:
    """The words of a file in our control group and in each above it.

    `controller` is empty for cgroup v2.
    """
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, group = membership.split(":", 2)
        if controller not in controllers.split(","):
            continue
        relative = Path(group.lstrip("/"))
        for folder in (relative, *relative.parents):
            try:
                yield (root / "sys/fs/cgroup" / controller / folder / name).read_text().split()
            except OSError:
                continue


def usable_cores(root: Path = Path("/")) -> int:
    quotas = list(_group_files(root, "", "cpu.max"))
    old_quotas = _group_files(root, "cpu", "cpu.cfs_quota_us")
    old_periods = _group_files(root, "cpu", "cpu.cfs_period_us")
    quotas += [quota + period for quota, period in zip(old_quotas, old_periods, strict=False)]
    limits = [math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit()]
    return min([len(os.sched_getaffinity(0)), *limits])


def usable_memory(root: Path = Path("/")) -> int:
    """The bytes that we may use: what is available now, within every limit that applies."""
    files = [
        *_group_files(root, "", "memory.max"),
        *_group_files(root, "", "memory.high"),
        *_group_files(root, "memory", "memory.limit_in_bytes"),
    ]
    limits = [int(words[0]) for words in files if words and words[0].isdigit()]
    return min([int(psutil.virtual_memory().available), *limits])
