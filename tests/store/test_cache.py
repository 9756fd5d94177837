import time
from concurrent.futures import ThreadPoolExecutor

import pytest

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
