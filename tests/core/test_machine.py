from types import SimpleNamespace

import pytest

from archwright.core import machine
from archwright.core.errors import InputError

GB = 1 << 30
V1 = "4:memory:/job\n3:cpu,cpuacct:/job\n"
V2 = "0::/user/job\n"


@pytest.mark.parametrize(
    ("membership", "limits", "cores", "memory"),
    [
        (None, {}, 20, 100 * GB),
        (V2, {"user/job/cpu.max": "max 100000", "user/job/memory.max": "max"}, 20, 100 * GB),
        (V2, {"user/job/cpu.max": "250000 100000", "user/job/memory.high": GB}, 3, GB),
        (V2, {"user/job/memory.max": 8 * GB, "user/memory.max": 2 * GB}, 20, 2 * GB),
        (V2, {"other/cpu.max": "100000 100000", "memory.max": 500 * GB}, 20, 100 * GB),
        ("0::/\n", {"cpu.max": "50000 100000", "memory.max": GB}, 1, GB),
        (V1, {"cpu/job/cpu.cfs_quota_us": -1, "cpu/job/cpu.cfs_period_us": 100000}, 20, 100 * GB),
        (V1, {"cpu/cpu.cfs_quota_us": 400000, "cpu/cpu.cfs_period_us": 100000}, 4, 100 * GB),
        (V1, {"memory/job/memory.limit_in_bytes": 3 * GB}, 20, 3 * GB),
    ],
)
def test_the_tightest_limit_applies(tmp_path, monkeypatch, membership, limits, cores, memory):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(20))
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=100 * GB))
    files = {f"sys/fs/cgroup/{name}": f"{value}\n" for name, value in limits.items()}
    for name, text in {**files, **({"proc/self/cgroup": membership} if membership else {})}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (machine.usable_cores(tmp_path), machine.usable_memory(tmp_path)) == (cores, memory)


def test_cpus_as_people_spell_them():
    assert [machine.parse_cpu(text) for text in (" ARM64 ", "amd64")] == ["aarch64", "x86_64"]
    with pytest.raises(InputError, match="unknown CPU 'ppc64le'"):
        machine.parse_cpu("ppc64le")
