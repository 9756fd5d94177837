import pytest

from archwright.core.errors import InputError
from archwright.recipe.requirements import (
    changed_requirements,
    for_torch,
    published_requirements,
    read_requirements,
    with_requirements,
)

METADATA = b"""Name: x
Requires-Dist: torch==2.14.0
Requires-Dist: torchvision==0.29.2
Requires-Dist: pandas; extra == "bench"

Requires-Dist: in the description
"""


def test_new_requirements_replace_the_old_but_not_extras_or_description():
    changed = with_requirements(METADATA, ["numpy>=2"])
    assert published_requirements(changed) == ("numpy>=2",)
    assert b'pandas; extra == "bench"' in changed
    assert changed.endswith(b"\n\nRequires-Dist: in the description\n")


def test_another_torch_frees_its_companions():
    published = published_requirements(METADATA)
    assert for_torch(published, "2.14.0+cu130") is None
    assert for_torch(published, "2.14.1") == ("torchvision", "torch==2.14.1")


def test_only_what_differs_between_two_trees_changes(tmp_path):
    for tree, common in (("old", "a==1\nb  # why\n"), ("new", "\ufeffa == 2\r\nc\r\n")):
        (tmp_path / tree).mkdir()
        (tmp_path / tree / "common.txt").write_text(common)
        (tmp_path / tree / "cuda.txt").write_text("-r common.txt\n--extra-index-url x\nunpublished")
    old, new = tmp_path / "old", tmp_path / "new"
    assert changed_requirements(["a==1", "b", "d"], old, old, "cuda.txt") is None
    assert changed_requirements(["a==1", "b", "d"], old, new, "cuda.txt") == ("d", "a==2", "c")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("-r r.txt", "includes itself"), ("a\n?", "line 2"), ("a @ file:///a", "cannot be locked")],
)
def test_bad_requirements_are_named(tmp_path, text, cause):
    (tmp_path / "r.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_requirements(tmp_path / "r.txt")
