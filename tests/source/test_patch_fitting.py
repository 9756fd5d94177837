import pytest
from hypothesis import given
from hypothesis import strategies as st

from archwright.core.errors import InputError
from archwright.recipe.patch import patch_from
from archwright.source.custom.patches import apply_patches
from archwright.source.patch_fitting import fit_beneath, fit_patches
from archwright.source.patch_header import read_header
from archwright.source.patching import PatchError

GUARDED = "Kind: speed\nAssumes: pkg/select.py has `if hopper and ready:`"


def patch(name, header, old, new, file="kernel.cu"):
    diff = f"--- a/{file}\n+++ b/{file}\n@@ -1 +1 @@\n-{old}\n+{new}\n"
    return patch_from(f"{name}.patch", f"A patch.\n\n{header}\n\n{diff}")


@pytest.fixture
def source(tmp_path):
    (tmp_path / "kernel.cu").write_text("a\nb\nc\n")
    (tmp_path / "pkg").mkdir()
    (tmp_path / "pkg/select.py").write_text("if hopper\n    and ready:\n    topk()\n")
    return tmp_path


def results(trials):
    return [trial.result for trial in trials]


@pytest.mark.parametrize("kind", ["gating", "fix", "speed", "models", " FIX "])
def test_a_patch_that_is_not_needed_drops_out_with_those_that_need_it(source, kind):
    first = patch("first", f"Kind: {kind}", "absent", "x")
    second = patch("second", "kind: speed\nNeeds: first", "b", "B")
    trials = fit_patches([first, second, patch("third", "", "c", "C")], source)
    assert results(trials) == ["dropped", "dropped", "applies"]
    assert "the file has no line 'absent'" in trials[0].detail
    assert "it needs first.patch" in trials[1].detail
    assert (source / "kernel.cu").read_text() == "a\nb\nC\n"


def test_a_patch_without_a_kind_is_needed(source):
    assert results(fit_patches([patch("p", "", "absent", "x")], source)) == ["needs work"]


def test_a_patch_that_is_upstream_serves_those_that_need_it(source):
    both = [patch("first", "", "old", "a"), patch("second", "Needs: first.patch", "b", "B")]
    assert results(fit_patches(both, source)) == ["already upstream", "applies"]


@pytest.mark.parametrize(
    ("premise", "cause"),
    [
        ("pkg/select.py has `if hopper and ready:`", None),
        ("pkg/select.py has `if thor`", "pkg/select.py does not have `if thor`"),
        ("pkg/gone.py has `topk()`", "pkg/gone.py does not have"),
        ("only pkg/select.py,\n  pkg/gone.py have `topk()`", None),
        ("nothing in pkg has `sort()`", None),
        ("nothing in pkg has `topk()`", "`topk()` is also in pkg/select.py"),
        ("only pkg/gone.py has `topk()`", "`topk()` is also in pkg/select.py"),
    ],
)
def test_a_patch_is_applied_only_where_its_premise_holds(source, premise, cause):
    (trial,) = fit_patches([patch("p", f"Kind: speed\nAssumes: {premise}", "a", "A")], source)
    assert trial.result == ("dropped" if cause else "applies")
    assert (cause or "") in trial.detail


def test_only_the_patch_that_is_in_the_way_of_the_users_gives_way(source):
    ours = [patch("one", "Kind: speed", "a", "A"), patch("two", "Kind: speed", "b", "B")]
    trials, added = fit_beneath(ours, [patch("mine", "", "a", "mine")], source, apply_patches)
    assert (results(trials), len(added)) == (["dropped", "applies"], 1)
    assert (source / "kernel.cu").read_text() == "mine\nB\nc\n"


def test_a_needed_patch_never_gives_way(source):
    with pytest.raises(PatchError, match=r"mine\.patch does not apply"):
        fit_beneath(
            [patch("p", "", "a", "A")], [patch("mine", "", "a", "x")], source, apply_patches
        )


def test_a_premise_that_the_users_patch_breaks_drops_our_patch(source):
    mine = patch("mine", "", "if hopper", "if True", "pkg/select.py")
    trials, _ = fit_beneath([patch("p", GUARDED, "a", "A")], [mine], source, apply_patches)
    assert "its premise is false" in trials[0].detail
    assert (source / "kernel.cu").read_text() == "a\nb\nc\n"
    assert (source / "pkg/select.py").read_text().startswith("if True")


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("Kind: fast", "its Kind is 'fast'"),
        ("Kind: fix\nKind: speed", "its Kind is 'fix, speed'"),
        ("Assumes: all is well", "cannot read 'Assumes: all is well'"),
        ("Assumes: ../x has `y`", "cannot read"),
    ],
)
def test_a_wrong_header_is_named(header, cause):
    with pytest.raises(InputError, match=cause):
        read_header(patch("p", header, "a", "b"))


WORDS = ["Kind:", "Needs:", "Assumes:", "only", "has", "`", ",", "fix", "a.py", "\n", "\n ", "/"]


@given(st.lists(st.sampled_from(WORDS)))
def test_any_header_is_read_or_refused(words):
    try:
        header = read_header(patch("p", " ".join(words).replace("\n K", "\nK"), "a", "b"))
    except InputError:
        return
    assert header.kind in ("needed", "fix")
    assert all(premise.files and premise.text for premise in header.assumes)
