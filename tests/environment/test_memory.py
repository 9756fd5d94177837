import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from archwright.environment.hook.guard import _shortage
from archwright.environment.hook.memory import chosen_reserve, default_reserve, memory_share, pools

GIB = 1 << 30
SPARK = int(121.69 * GIB)


@pytest.mark.parametrize(
    ("total", "available", "share"),
    [
        (SPARK, 118 * GIB, 0.7),
        (SPARK, 84 * GIB, 0.54),  # Other programs hold 34 GiB.
        (SPARK, 30 * GIB, 0.1),  # A first server has 0.7.
        (SPARK, 17 * GIB, 0),
        (61 * GIB, 58 * GIB, 0.66),
    ],
)
def test_the_share_follows_the_available_memory(total, available, share):
    assert memory_share(total, available) == share


@settings(derandomize=True)
@given(st.integers(32 * GIB, 512 * GIB), st.floats(0, 1), st.none() | st.integers(0, 40 * GIB))
def test_a_server_of_that_share_stays_clear_of_the_guard(total, part, reserve):
    available = int(total * part)
    if share := memory_share(total, available, reserve):
        stop = default_reserve(total) if reserve is None else reserve
        assert share <= 0.7
        assert available - share * total > stop + 4 * GIB


def test_the_guard_stops_before_sparks_are_known_to_freeze():
    for total in (SPARK, 61 * GIB):
        assert _shortage([(total, 9 * GIB)], None) == (total, 9 * GIB)
        assert _shortage([(total, 10 * GIB)], None) is None
    assert _shortage([(SPARK, 9 * GIB)], 4 * GIB) is None


def test_a_control_group_may_fill_to_98_percent():
    assert _shortage([(SPARK, 99 * GIB), (50 * GIB, 2 * GIB)], None) is None
    assert _shortage([(SPARK, 99 * GIB), (50 * GIB, GIB // 2)], None) == (50 * GIB, GIB // 2)


@pytest.mark.parametrize(("text", "size"), [("", None), ("0", 0), (" 4.5 gb", 4.5e9), ("4G", 4e9)])
def test_a_reserve_as_people_type_it(monkeypatch, text, size):
    monkeypatch.setenv("ARCHWRIGHT_MEMORY_RESERVE", text)
    assert chosen_reserve() == size


@pytest.mark.parametrize("text", ["lots", "-1", "nan", "inf", "500MB"])
def test_what_is_no_reserve_is_refused(monkeypatch, text):
    monkeypatch.setenv("ARCHWRIGHT_MEMORY_RESERVE", text)
    with pytest.raises(ValueError, match="not a number of gigabytes"):
        chosen_reserve()


def test_both_kinds_of_control_group_count_reclaimable_caches_as_available(tmp_path):
    files = {
        "proc/meminfo": "MemTotal: 10 kB\nMemAvailable: 4 kB\n",
        "proc/self/cgroup": "4:memory:/old\n1:cpu:/\n0::/a/b\n",
        "sys/fs/cgroup/memory/old/memory.limit_in_bytes": "900",
        "sys/fs/cgroup/memory/old/memory.usage_in_bytes": "800",
        "sys/fs/cgroup/memory/old/memory.kmem.usage_in_bytes": "40",
        "sys/fs/cgroup/memory/old/memory.stat": "total_active_file 1\ntotal_inactive_file 2\n",
        "sys/fs/cgroup/a/b/memory.max": "max",
        "sys/fs/cgroup/a/memory.max": "500",
        "sys/fs/cgroup/a/memory.current": "490",
        "sys/fs/cgroup/a/memory.stat": "active_file 100\ninactive_file 200\nshmem 50\n"
        "slab_reclaimable 7\nslab_unreclaimable 20\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(pools(tmp_path)) == [(10240, 4096), (900, 143), (500, 317)]
