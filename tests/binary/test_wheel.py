import warnings
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from archwright.binary import wheel as wheels
from archwright.binary.reading import FormatError
from archwright.binary.wheel import Wheel
from archwright.core.errors import InputError
from support.wheels import make_wheel

FILES = {"demo/__init__.py": "value = 1\n" * 50, "demo/tool": b"\x7fELF program"}


def with_member(folder, entry, data=b"x"):
    path = make_wheel(folder, FILES)
    with warnings.catch_warnings(), zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        warnings.simplefilter("ignore")
        archive.writestr(entry, data)
    return path


def test_reading(tmp_path):
    with Wheel(make_wheel(tmp_path, FILES, tag="py3-none-any")) as wheel:
        assert (wheel.name, wheel.version, wheel.dist_info) == ("demo", "1.0", "demo-1.0.dist-info")
        assert list(map(str, wheel.tags)) == ["py3-none-any"]
        assert [name for name in wheel.members if wheel.is_elf(name)] == ["demo/tool"]
        tool = wheel.extract("demo/tool", tmp_path / "out/tool")
        with pytest.raises(FormatError, match="limit of 10 bytes"):
            wheel.read("demo/__init__.py", limit=10)
    assert (tool.read_bytes(), tool.stat().st_mode & 0o777) == (FILES["demo/tool"], 0o755)


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("../outside", "escapes"),
        ("demo/../../outside", "escapes"),
        ("/outside", "escapes"),
        ("..\\outside", "escapes"),
        ("C:/outside", "escapes"),
        ("demo//twice", "plain"),
        ("demo/\x1b[2J", "plain"),
        ("demo/tool", "two members"),
        ("other-1.dist-info/METADATA", "has 2"),
    ],
)
def test_unsafe_names_are_refused(tmp_path, name, why):
    with pytest.raises(FormatError, match=why):
        Wheel(with_member(tmp_path, name))


def test_links_and_unbounded_compression_are_refused(tmp_path):
    link, packed = zipfile.ZipInfo("demo/link"), zipfile.ZipInfo("demo/packed")
    link.external_attr, packed.compress_type = 0o120777 << 16, zipfile.ZIP_BZIP2
    with pytest.raises(FormatError, match="symbolic link"):
        Wheel(with_member(tmp_path, link))
    with pytest.raises(FormatError, match="neither stored nor deflated"):
        Wheel(with_member(tmp_path, packed))


def test_absurd_expansion_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr(wheels, "RATIO_FROM_BYTES", 2 << 20)
    with pytest.raises(FormatError, match=r"'demo/zeros' expands from"):
        Wheel(with_member(tmp_path, "demo/zeros", bytes(4 << 20)))
    with pytest.raises(FormatError, match="it expands to"):
        Wheel(make_wheel(tmp_path, {f"demo/{number}": bytes(1 << 20) for number in range(4)}))


def test_a_truncated_or_absent_file_is_refused(tmp_path):
    path = make_wheel(tmp_path, FILES)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(FormatError, match="truncated"):
        Wheel(path)
    with pytest.raises(InputError, match="No such file"):
        Wheel(tmp_path / "none.whl")


@given(st.lists(st.tuples(st.integers(0, 999), st.integers(0, 255)), max_size=4))
def test_damage_never_yields_other_bytes(tmp_path_factory, changes):
    path = make_wheel(tmp_path_factory.getbasetemp() / "damaged-wheel", FILES)
    data = bytearray(path.read_bytes())
    for position, value in changes:
        data[position * len(data) // 1000] = value
    path.write_bytes(data)
    with suppress(FormatError), Wheel(path) as wheel:
        assert wheel.read("demo/__init__.py").decode() == FILES["demo/__init__.py"]
