import base64
import csv
import hashlib
import os
import subprocess
import sys
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from uv import find_uv_bin

from archwright.binary import zip_writer
from archwright.binary.reading import FormatError
from archwright.binary.wheel import Wheel
from archwright.binary.wheel_writer import (
    FromWheel,
    dist_info_name,
    wheel_file,
    wheel_name,
    with_version,
    write_wheel,
)
from archwright.core.errors import InputError
from archwright.core.files import sha256_file

INFO = {
    "demo-1.0.dist-info/METADATA": b"Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n",
    "demo-1.0.dist-info/WHEEL": wheel_file("py3-none-any", pure=True),
}
NAME = "demo-1.0-py3-none-any.whl"


def install(wheel, folder):
    """uv reads zip files with code of its own, and checks local headers against the directory."""
    options = ["--no-config", "--no-cache", "--offline", "--python", sys.executable]
    subprocess.run(
        [find_uv_bin(), "pip", "install", *options, "--target", folder, wheel], check=True
    )


def test_record_lists_every_member_and_comes_last(tmp_path):
    members = {"z.py": b"", "demo/a,b é.txt": b"x" * 3_000_000, "demo-1.0.dist-info/RECORD": b"old"}
    with zipfile.ZipFile(write_wheel(tmp_path / NAME, {**INFO, **members})) as wheel:
        names = wheel.namelist()
        assert names == ["demo/a,b é.txt", "z.py", *INFO, "demo-1.0.dist-info/RECORD"]
        *rows, last = csv.reader(wheel.read(names[-1]).decode().splitlines())
        assert last == [names[-1], "", ""]
        for name, row in zip(names[:-1], rows, strict=True):
            data = wheel.read(name)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            assert row == [name, f"sha256={digest}", str(len(data))]


def test_the_bytes_depend_on_content_alone(tmp_path):
    file = tmp_path / "file"
    file.write_bytes(b"content " * 1000)
    file.chmod(0o600)
    os.utime(file, (1e9, 1e9))
    first = write_wheel(tmp_path / "1" / NAME, {**INFO, "a": file, "b": b"b"})
    second = write_wheel(tmp_path / "2" / NAME, {"b": b"b", "a": file.read_bytes(), **INFO})
    with Wheel(first) as wheel:
        copies = {name: FromWheel(wheel, name) for name in wheel.members}
        third = write_wheel(tmp_path / "3" / NAME, copies)
    assert first.read_bytes() == second.read_bytes() == third.read_bytes()


def test_the_bytes_are_the_same_on_every_python_and_machine(tmp_path):
    """If this changes, so does every wheel: `verify` then fails on those already published."""
    text = b"".join(b"line %d\n" % (number * number % 9973) for number in range(200_000))
    wheel = write_wheel(tmp_path / NAME, {**INFO, "a": text})
    assert sha256_file(wheel) == "cc5034574075662532d0066a5c7c6f85f1159976dc8078955dae70355378a8ae"


@pytest.mark.parametrize("zip64_from", [zip_writer.ZIP64_FROM, 100])
def test_an_installer_takes_it_and_keeps_the_executable_bit(tmp_path, monkeypatch, zip64_from):
    monkeypatch.setattr(zip_writer, "ZIP64_FROM", zip64_from)
    tool = tmp_path / "tool"
    tool.write_bytes(b"#" * 500)
    tool.chmod(0o700)
    wheel = write_wheel(tmp_path / NAME, {**INFO, "demo/a": b"small", "demo/tool": tool})
    assert (b"PK\6\6" in wheel.read_bytes()) == (zip64_from == 100)
    with zipfile.ZipFile(wheel) as archive:
        assert archive.testzip() is None
        assert [oct(info.external_attr >> 16) for info in archive.infolist()[:2]] == [
            "0o100644",
            "0o100755",
        ]
    install(wheel, tmp_path / "site")
    assert (tmp_path / "site/demo/tool").read_bytes() == tool.read_bytes()
    assert os.access(tmp_path / "site/demo/tool", os.X_OK)


def test_a_failure_leaves_the_older_wheel(tmp_path):
    path = write_wheel(tmp_path / NAME, INFO)
    before = path.read_bytes()
    with pytest.raises(FileNotFoundError):
        write_wheel(path, {**INFO, "a": b"a", "b": tmp_path / "missing"})
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == before


def test_a_corrupt_member_of_another_wheel_is_not_copied(tmp_path):
    path = write_wheel(tmp_path / NAME, {**INFO, "a": bytes(range(256))})
    data = bytearray(path.read_bytes())
    data[100] ^= 1
    path.write_bytes(data)
    with Wheel(path) as wheel, pytest.raises(FormatError, match="a is corrupt"):
        write_wheel(tmp_path / "copy.whl", {**INFO, "a": FromWheel(wheel, "a")})


@pytest.mark.parametrize("name", ["/a", "../a", "a//b", "a\\b", "a\n", "", "x.dist-info/WHEEL"])
def test_bad_names_are_refused(tmp_path, name):
    with pytest.raises(InputError):
        write_wheel(tmp_path / NAME, {**INFO, name: b""})


@given(st.binary(), st.sampled_from([b"\n", b"\r\n"]))
def test_only_the_version_changes(description, end):
    def metadata(version):
        lines = [b"Metadata-Version: 2.4", b"Version: " + version, b"", b"Version: 7", description]
        return end.join(lines)

    assert with_version(metadata(b"1.0"), "1.0+SM121a") == metadata(b"1.0+sm121a")


def test_a_version_in_the_description_does_not_count():
    with pytest.raises(InputError, match="no Version"):
        with_version(b"Name: demo\n\nVersion: 7\n", "1")


def test_names_and_tags():
    assert dist_info_name("My.Demo-x", "1.0+A-b") == "my_demo_x-1.0+a.b.dist-info"
    assert wheel_name("demo", "1.0", "py3-none-any") == NAME
    assert wheel_file("cp38-abi3-b.a").endswith(b"false\nTag: cp38-abi3-a\nTag: cp38-abi3-b\n")
