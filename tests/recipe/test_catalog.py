import shutil

import pytest

from archwright.check.audit.kernels import for_release
from archwright.core.errors import InputError
from archwright.core.resources import data_folder
from archwright.recipe.catalog import nearest_release_folder, read_release_data, release_file
from archwright.retarget.rules import Rules, read_rules
from support.runtimes import NEWEST


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.setenv("ARCHWRIGHT_RECIPES", str(tmp_path))
    (tmp_path / "0.90.0").mkdir()
    return tmp_path / "0.90.0"


@pytest.mark.parametrize(
    ("wanted", "found"),
    [
        ("1.0.0", NEWEST),
        ("2.11.1", NEWEST),
        ("vllm==0.35.0", "0.35.0"),
        ("0.33.0", "0.35.0"),
        ("0.35.0rc1", "0.35.0"),
        ("v0.35.0+cu130", "0.35.0"),
        ("0.12.0", "0.11.1"),
        ("0.1", "0.11.1"),
        ("canary", "canary"),
    ],
)
def test_the_nearest_release(wanted, found):
    assert nearest_release_folder(wanted).name == found


def test_a_users_own_data_counts(own):
    assert not for_release("0.90.0").describes("0.90.0")
    shutil.copy(data_folder("recipes") / "0.35.0/kernels.toml", own)
    assert for_release("0.90.0").describes("0.90.0")
    assert for_release("1.0.0").release == "0.90.0"
    assert for_release(None).release == "0.35.0"


def test_a_data_file_is_missing_or_checked(own):
    assert read_release_data(Rules, "0.90.0", "retarget.toml", inherit=False) is None
    (own / "retarget.toml").write_text("fault = []")
    for release in ("0.90.0", own):
        with pytest.raises(InputError, match="did you mean 'faults'"):
            read_release_data(Rules, release, "retarget.toml")


def test_a_release_inherits_the_data_that_it_lacks_but_no_rules_unasked(own):
    assert release_file(own, "models.toml") == data_folder("recipes") / "0.35.0/models.toml"
    assert release_file(nearest_release_folder("canary"), "models.toml") is None
    assert read_rules(own) == Rules()
    (own / "retarget.toml").write_text('same_as = "0.35.0"')
    assert read_rules(own) == read_rules(nearest_release_folder("0.35.0")) != Rules()
    (own / "retarget.toml").write_text('same_as = "0.34.0"')
    with pytest.raises(InputError, match=r"0\.34\.0 has no such file"):
        read_rules(own)
