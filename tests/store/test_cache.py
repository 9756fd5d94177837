import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from archwright.core.errors import InputError
from archwright.store import cache, evidence
from archwright.store.evidence import Proof

pytestmark = pytest.mark.usefixtures("empty_cache")


def test_an_entry_is_made_once_however_many_ask():
    calls = []

    def make(folder):
        calls.append(folder)
        time.sleep(0.05)
        (folder / "a").write_text("whole")

    with ThreadPoolExecutor(4) as pool:
        seen = pool.map(lambda _: (cache.ensure("area", "key", make) / "a").read_text(), range(4))
        assert list(seen) == ["whole"] * 4
    assert len(calls) == 1


def test_an_interrupted_entry_is_made_afresh():
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.ensure("area", "key", interrupted)
    folder = cache.ensure("area", "key", lambda folder: (folder / "whole").touch())
    assert [path.name for path in folder.glob("[!.]*")] == ["whole"]


def fill(folder):
    (folder / "bin").mkdir()
    (folder / "bin/tool").write_text("whole")
    (folder / "bin/tool").chmod(0o755)
    (folder / "link").symlink_to("bin/tool")


def zero_keeping_times(path):
    before = path.stat()
    path.write_bytes(bytes(before.st_size))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("name", "harm"),
    [
        ("bin/tool", zero_keeping_times),
        ("bin/tool", lambda path: path.write_text("who")),
        ("bin/tool", lambda path: path.chmod(0o644)),
        ("bin/tool", os.unlink),
        ("link", os.unlink),
        (".archwright-complete", zero_keeping_times),
        (".archwright-complete", lambda path: path.write_text("")),
    ],
)
def test_a_damaged_entry_is_made_again(name, harm):
    folder = cache.ensure("area", "key", fill)
    (folder / "added").touch()
    cache.ensure("area", "key", pytest.fail)
    harm(folder / name)
    cache.ensure("area", "key", fill)
    assert ((folder / "link").read_text(), os.access(folder / "link", os.X_OK)) == ("whole", True)
    assert not (folder / "added").exists()


def test_untouched_files_are_read_again_only_after_a_restart(monkeypatch):
    folder = cache.ensure("area", "key", fill)
    (folder / "bin/tool").write_text("crash")
    os.utime(folder / ".archwright-complete", (time.time() + 60,) * 2)
    cache.ensure("area", "key", pytest.fail)
    monkeypatch.setattr("psutil.boot_time", lambda: time.time() + 120)
    os.utime(folder / ".archwright-complete", (time.time() + 60,) * 2)
    assert (cache.ensure("area", "key", fill) / "link").read_text() == "whole"


def test_an_emptied_area_hides_and_keeps_what_was_there():
    (cache.area("objects") / "old").touch()
    with cache.emptied("objects"):
        assert not list(cache.area("objects").iterdir())
        (cache.area("objects") / "new").touch()
    assert [path.name for path in cache.area("objects").iterdir()] == ["old"]


def test_a_later_proof_replaces_one_of_its_kind():
    proofs = [Proof(stage="run", ok=ok, on=on) for ok, on in [(1, "A"), (1, "B"), (0, "A")]]
    for proof in proofs:
        evidence.record("a" * 64, proof)
    assert evidence.proofs_of("a" * 64) == tuple(proofs[1:])
    assert evidence.proofs_of("b" * 64) == ()


@pytest.mark.parametrize("content", [b"", bytes(99), b'{"proofs": [{"sta', b"[]", b"\xff"])
def test_damaged_evidence_is_set_aside(content):
    path, proof = cache.area("evidence") / f"{'a' * 64}.json", Proof(stage="run", ok=True, on="A")
    path.write_bytes(content)
    evidence.record("a" * 64, proof)
    assert evidence.proofs_of("a" * 64) == (proof,)
    assert path.with_suffix(".damaged").read_bytes() == content


def test_evidence_of_a_later_version_is_not_taken_for_damage():
    (cache.area("evidence") / f"{'a' * 64}.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="has format 2"):
        evidence.proofs_of("a" * 64)
