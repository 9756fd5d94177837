import pytest

from archwright.store.kept_ptx import find_ptx, has_ptx, keep_intermediates, keep_ptx

pytestmark = pytest.mark.usefixtures("empty_cache")


def test_each_cubin_is_paired_with_its_own_ptx(tmp_path):
    names = ["a.b.compute_80.ptx", "a.b.compute_80.sm_80.cubin", "a.b.compute_80.sm_86.cubin"]
    names += ["a.b.compute_121a.ptx", "a.b.compute_121a.cubin", "a.b.compute_90.ptx", "c.cubin"]
    for name in names:
        (tmp_path / name).write_text(name)
    keep_intermediates(tmp_path)
    assert {name: find_ptx(name.encode()) for name in names if name.endswith("cubin")} == {
        "a.b.compute_80.sm_80.cubin": b"a.b.compute_80.ptx",
        "a.b.compute_80.sm_86.cubin": b"a.b.compute_80.ptx",
        "a.b.compute_121a.cubin": b"a.b.compute_121a.ptx",
        "c.cubin": None,
    }


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:-9] + bytes(9)])
def test_a_damaged_entry_counts_as_missing(empty_cache, damage):
    keep_ptx(b"code", b".version 9.0\n.target sm_121a\n")
    (entry,) = (empty_cache / "ptx").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert (find_ptx(b"code"), has_ptx(b"code")) == (None, False)
