import os
import time

import pytest
from filelock import FileLock

from archwright.store import cache

MB = 1_000_000

pytestmark = pytest.mark.usefixtures("empty_cache")


def aged(path, days):
    os.utime(path, (time.time() - days * 86_400,) * 2)
    return path


def entry(area, name, days=0, *, linked_to=None):
    """A folder with one file of a megabyte, last used `days` ago."""
    folder = cache.area(area) / name
    folder.mkdir()
    if linked_to:
        os.link(linked_to / "file", folder / "file")
    else:
        with (folder / "file").open("wb") as file:
            file.write(os.urandom(MB))
            os.fsync(file.fileno())
    return aged(folder, days)


def left(*paths):
    return [path.name for path in paths if path.exists()]


def test_an_empty_cache(archwright, empty_cache):
    assert archwright("cache", "--json").json["areas"] == []
    assert not empty_cache.exists()
    assert archwright("cache", "prune").stdout == "Freed 0.0 MB.\n"


def test_a_linked_file_counts_once(archwright, tmp_path):
    entry("toolchains", "a", linked_to=entry("downloads", "a"))
    os.link(entry("objects", "b") / "file", tmp_path / "in-an-environment")
    entry("objects", "c")
    result = archwright("cache", "--json").json
    assert (result["size"] // MB, result["freeable"] // MB) == (3, 2)
    assert [
        (row["name"], row["entries"], row["size"] // MB, row["freeable"] // MB)
        for row in result["areas"]
    ] == [("downloads", 1, 1, 0), ("objects", 2, 2, 1), ("toolchains", 1, 1, 0)]
    assert "3.0 MB, of which pruning can free 2.0 MB" in archwright("cache").stdout


def test_pruning_by_age(archwright):
    paths = [entry("objects", "old", 40), entry("objects", "recent", 10), entry("objects", "new")]
    dry = archwright("cache", "prune", "--dry-run", "--json").json
    assert (dry["removed"], dry["freed"] // MB) == ([str(paths[0])], 1)
    assert left(*paths) == ["old", "recent", "new"]
    archwright("cache", "prune")
    assert left(*paths) == ["recent", "new"]
    archwright("cache", "PRUNE", "--older-than", " 1 Week")
    assert [path.name for path in cache.area("objects").iterdir()] == ["new"]


def test_pruning_to_a_size_knows_that_a_link_frees_nothing(archwright):
    newest = entry("downloads", "newest", 1)
    paths = [entry("work", "link", 9, linked_to=newest), entry("work", "b", 8)]
    paths += [entry("work", "c", 7), newest]
    assert archwright("cache", "prune", "--max-size", "2.5M", "--json").json["freed"] // MB == 1
    assert left(*paths) == ["c", "newest"]


def test_records_go_only_when_named(archwright):
    paths = [entry("evidence", "proof", 99), entry("objects", "a"), entry("work", "b")]
    archwright("cache", "prune", "--all", "--area", "Objects")
    assert left(*paths) == ["proof", "b"]
    archwright("cache", "prune", "--all")
    assert left(*paths) == ["proof"]
    archwright("cache", "prune", "--area", "evidence")
    assert not left(*paths)


def test_what_a_running_command_may_need_is_kept(archwright):
    paths = [entry("work", "held", 99), entry("toolchains", "read"), entry("objects", "old", 2)]
    with cache.exclusive(paths[0]):
        result = archwright("cache", "prune", "--all", "--json").json
    assert left(*paths) == ["held", "read"]
    assert result["in_use"] == [str(path) for path in paths[:2]]


def test_the_cache_of_uv_goes_whole_and_not_while_uv_runs(archwright):
    paths = [entry("unpacked", "archive", 99), entry("unpacked", "wheels")]
    archwright("cache", "prune")
    with FileLock(cache.area("unpacked") / ".lock"):
        archwright("cache", "prune", "--all")
    assert left(*paths) == ["archive", "wheels"]
    archwright("cache", "prune", "--all")
    assert not list(cache.area("unpacked").iterdir())


def test_leftovers_are_swept_once_nothing_can_be_writing_them(archwright):
    download = entry("downloads", "hash")
    (download / ".a.whl.1234.partial").touch()
    paths = [
        aged(download / ".a.whl.1234.partial", 1),
        entry("retarget", ".dead.1234.partial", 1),
        entry("retarget", ".slow.1234.partial", 1),
        entry("retarget", ".young.1234.partial"),
        download / "file",
    ]
    with cache.exclusive(cache.area("retarget") / "slow"):
        archwright("cache", "prune")
    assert left(*paths) == [".slow.1234.partial", ".young.1234.partial", "file"]


def test_files_that_are_not_ours_are_never_deleted(archwright, empty_cache, tmp_path):
    (empty_cache / "work/thesis").mkdir(parents=True)
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/file").touch()
    cache.area("work")
    ours = entry("objects", "a")
    (ours / "link").symlink_to(tmp_path / "outside")
    (ours / "locked/inner").mkdir(parents=True)
    (ours / "locked").chmod(0o500)
    assert archwright("cache", "prune", "--all").status == 0
    assert left(ours, empty_cache / "work/thesis", tmp_path / "outside/file") == ["thesis", "file"]


@pytest.mark.parametrize(
    "words",
    [
        "--all",
        "prune --older-than soon",
        "prune --max-size big",
        "prune --all --max-size 1G",
        "prune --all --area ..",
        "prune --all --area locks",
    ],
)
def test_wrong_calls_delete_nothing(archwright, words):
    path = entry("objects", "a", 99)
    assert archwright("cache", *words.split()).status == 2
    assert path.exists()
