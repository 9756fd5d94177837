import errno
import hashlib
import os

import pytest

from archwright.core import files
from archwright.core.errors import InputError


def test_hashes(tmp_path):
    data = bytes(range(256)) * 5000
    (tmp_path / "a").write_bytes(data)
    assert files.sha256_file(tmp_path / "a") == hashlib.sha256(data).hexdigest()
    assert files.digest_of({"a": 1, "b": [2, 3]}) == files.digest_of({"b": [2, 3], "a": 1})
    assert files.digest_of([2, 3]) != files.digest_of([3, 2])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_text_as_editors_save_it(tmp_path, encoding, end):
    (tmp_path / "a").write_bytes(f"é{end}b{end}".encode(encoding))
    assert files.read_text(tmp_path / "a") == "é\nb\n"


def test_unreadable_text_names_the_cause(tmp_path):
    (tmp_path / "a").write_bytes("one\ncafé\n".encode("latin-1"))
    with pytest.raises(InputError, match="line 2: not UTF-8"):
        files.read_text(tmp_path / "a")
    with pytest.raises(InputError, match="limit of 8 bytes"):
        files.read_text(tmp_path / "a", 8)
    with pytest.raises(InputError, match="No such file"):
        files.read_text(tmp_path / "b")
    with pytest.raises(InputError, match="Is a directory"):
        files.read_text(tmp_path)


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "full")])
def test_an_unfinished_write_leaves_the_old_file(tmp_path, failure):
    path = tmp_path / "a"
    files.write_atomically(path, "old")

    def write():
        with files.staged(path) as partial:
            partial.write_text("half")
            raise failure

    with pytest.raises(type(failure)):
        write()
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"a": "old"}


def test_a_staged_folder_appears_whole(tmp_path):
    folder = tmp_path / "new" / ("n" * 250)
    with files.staged(folder) as partial:
        partial.mkdir()
        (partial / "a").touch()
        assert not folder.exists()
    assert list(folder.parent.rglob("*")) == [folder, folder / "a"]


def test_removing_a_link_spares_its_target(tmp_path):
    (tmp_path / "folder/inner").mkdir(parents=True)
    (tmp_path / "link").symlink_to("folder")
    files.remove(tmp_path / "link")
    assert (tmp_path / "folder/inner").is_dir()
    files.remove(tmp_path / "folder")
    files.remove(tmp_path / "folder")
    assert not list(tmp_path.iterdir())


def test_linking_falls_back_to_a_copy_and_never_overwrites(tmp_path, monkeypatch):
    a, b, c = (tmp_path / name for name in "abc")
    a.write_text("a")
    files.link_or_copy(a, b)
    assert b.samefile(a)
    with pytest.raises(FileExistsError):
        files.link_or_copy(a, b)

    def other_disk(*_):
        raise OSError(errno.EXDEV, "cross-device link")

    monkeypatch.setattr(os, "link", other_disk)
    files.link_or_copy(a, c)
    assert (c.read_text(), c.samefile(a)) == ("a", False)
