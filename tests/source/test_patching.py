import difflib

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from archwright.core.errors import InputError
from archwright.recipe.patch import patch_from, read_patch
from archwright.source.custom.repair import repair_patch
from archwright.source.diffs import parse_patch
from archwright.source.patching import PatchError, apply_patch, is_applied

OLD = 'one\nsay("two")\nthree--\nfour\n'
NEW = 'one\nsay("2")\nthree--\nfour\n'


def diff(old, new, name="f.cu"):
    lines = difflib.unified_diff(
        old.splitlines(True), new.splitlines(True), f"a/{name}", f"b/{name}"
    )
    return "".join(lines)


def patched(folder, old, text, repair=False):
    (folder / "f.cu").write_text(old)
    patch = patch_from("p.patch", text)
    apply_patch(repair_patch(patch, folder) if repair else patch, folder)
    return (folder / "f.cu").read_text()


TEXTS = st.lists(st.sampled_from(["a\n", "b\n", "\n", "-- x\n", "++ y\n", "@@ z\n"])).map("".join)


@given(TEXTS, TEXTS)
def test_any_diff_turns_the_old_text_into_the_new(tmp_path_factory, old, new):
    assume(old != new)
    assert patched(tmp_path_factory.getbasetemp(), old, diff(old, new)) == new


@given(st.lists(st.sampled_from([*diff(OLD, NEW).splitlines(True), "\\ No\n", "\n", "@@\n"])))
def test_shuffled_lines_parse_or_give_an_input_error(lines):
    try:
        outcome = parse_patch(patch_from("p.patch", "".join(lines)))[0].path
    except InputError as error:
        outcome = error.message
    assert outcome.startswith(("f.cu", "p.patch"))


def test_a_hunk_may_move_but_not_differ(tmp_path):
    assert patched(tmp_path, "zero\n" + OLD, diff(OLD, NEW)) == "zero\n" + NEW
    with pytest.raises(PatchError, match=r"p.patch does not apply to f.cu: hunk 1 .*'four'"):
        patched(tmp_path, OLD.replace("four", "four "), diff(OLD, NEW))


def test_a_failing_patch_changes_no_file(tmp_path):
    with pytest.raises(PatchError, match=r"g\.cu: hunk 1: there is no such file"):
        patched(tmp_path, OLD, diff(OLD, NEW) + diff(OLD, NEW, "g.cu"))
    assert (tmp_path / "f.cu").read_text() == OLD


BLOCK = "a\nb\nc\nx\nd\ne\nf\n"


@pytest.mark.parametrize("drift", ["", "moved\n" * 2])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (BLOCK, BLOCK + "appended\n"),
        (BLOCK, "first\n" + BLOCK),
        (BLOCK + "last\n", BLOCK),
        (BLOCK * 2, BLOCK.replace("x", "y") + BLOCK),
        (BLOCK * 2, BLOCK + BLOCK.replace("x", "x\ny")),
        (BLOCK + BLOCK.replace("x", "y"), BLOCK.replace("x", "y") * 2),
    ],
)
def test_a_patch_that_fits_both_ways_is_known_to_be_applied_or_not(tmp_path, old, new, drift):
    patch = patch_from("p.patch", diff(old, new))
    (tmp_path / "f.cu").write_text(drift + old)
    assert not is_applied(patch, tmp_path)
    apply_patch(patch, tmp_path)
    assert is_applied(patch, tmp_path)


def test_empty_files_come_and_go_as_git_writes_them(tmp_path):
    (tmp_path / "gone.py").touch()
    text = (
        "diff --git a/p/__init__.py b/p/__init__.py\nnew file mode 100644\nindex 0000000..e69de29\n"
        "diff --git a/p/full b/p/full\nnew file mode 100644\nindex 0000000..975fbec\n"
        "--- /dev/null\n+++ b/p/full\n@@ -0,0 +1 @@\n+y\n"
        "diff --git a/gone.py b/gone.py\ndeleted file mode 100644\nindex e69de29..0000000\n"
        'diff --git "a/p/\\303\\251" "b/p/\\303\\251"\nnew file mode 100644\n'
        "diff --git a/p/a b.py b/p/a b.py\nnew file mode 100644\nindex 0000000..e69de29\n"
    )
    patch = patch_from("p.patch", text)
    apply_patch(patch, tmp_path)
    found = {path.name: path.read_text() for path in tmp_path.rglob("*") if path.is_file()}
    assert found == {"__init__.py": "", "full": "y\n", "é": "", "a b.py": ""}
    assert is_applied(patch, tmp_path)


def test_a_file_with_more_lines_than_the_patch_knows_is_not_deleted(tmp_path):
    with pytest.raises(PatchError, match="has lines that it lacks"):
        patched(tmp_path, "x\nmine\n", "--- a/f.cu\n+++ /dev/null\n@@ -1 +0,0 @@\n-x\n")


def test_files_are_created_and_deleted_and_may_lack_a_last_newline(tmp_path):
    (tmp_path / "gone").write_text("x\n")
    patch = patch_from(
        "p.patch",
        "--- /dev/null\n+++ b/new/f\n@@ -0,0 +1 @@\n+y\n\\ No newline at end of file\n"
        "--- a/gone\n+++ /dev/null\n@@ -1 +0,0 @@\n-x\n-- \n2.39.5\n",
    )
    assert not is_applied(patch, tmp_path)
    apply_patch(patch, tmp_path)
    assert (tmp_path / "new/f").read_text() == "y"
    assert not (tmp_path / "gone").exists()
    assert is_applied(patch, tmp_path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("just words", "holds no unified diff"),
        (diff(OLD, NEW, "../f.cu"), "line 1: .* not a path inside"),
        (diff(OLD, NEW).replace(" four\n", ""), "line 8: the hunk does not have the lines"),
        (diff(OLD, NEW) + "+more\n", "line 9: the hunk has more lines"),
        ("rename from a\nrename to b\n", "line 1: .*renames"),
    ],
)
def test_a_malformed_patch_is_refused_with_its_line(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        patched(tmp_path, OLD, text)


def curled(text):
    return text.replace('("', "(\u201c").replace('")', "\u201d)")


@pytest.mark.parametrize(
    "damage",
    [
        curled,
        lambda text: text.replace("--- ", "\u2014 "),
        lambda text: text.replace("three--", "three\u2013"),
        lambda text: text.replace("\n ", "\n\u00a0"),
        lambda text: f"Try this:\n```diff\n{text}```\n",
    ],
)
def test_forum_damage_is_repaired(tmp_path, damage):
    assert patched(tmp_path, OLD, damage(diff(OLD, NEW)), repair=True) == NEW


def test_a_patch_saved_on_windows_is_the_same_patch(tmp_path):
    (tmp_path / "p.patch").write_bytes(diff(OLD, NEW).replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_patch(tmp_path / "p.patch") == patch_from("p.patch", diff(OLD, NEW))


def test_typography_that_the_author_meant_is_kept(tmp_path):
    new = OLD + "// \u201cfive\u201d \u2014 six\n"
    assert patched(tmp_path, OLD, diff(OLD, new), repair=True) == new


def test_a_doubtful_added_line_is_refused(tmp_path):
    text = curled(diff(OLD, NEW.replace("one", "i\u2013")))
    with pytest.raises(InputError, match=r"line 6: .*may or may not be meant"):
        patched(tmp_path, OLD, text, repair=True)
