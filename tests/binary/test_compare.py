import zipfile

import pytest

from archwright.binary.compare import compare_wheels
from archwright.core.errors import InputError
from support.cuda import cuda_library, host_library
from support.retargeting import FOREIGN, MIXED, PTX_ONLY, ROOMY
from support.wheels import make_wheel


@pytest.fixture
def compare(tmp_path):
    def differences(first, second, **options):
        a, b = make_wheel(tmp_path / "a", first), make_wheel(tmp_path / "b", second, **options)
        return [str(difference) for difference in compare_wheels(a, b)]

    return differences


def test_the_same_bytes_have_no_difference(compare):
    assert compare({"a.py": "1"}, {"a.py": "1"}) == []


def test_files_and_lines(compare):
    long = "line\n" * 300_000
    first = {"gone": "", "text": long + "a\n", "data": b"\0ab", "cut": "a\nb"}
    assert compare(first, {"new": "", "text": long + "b\n", "data": b"\0ac", "cut": "a\n"}) == [
        "cut: differs from line 2",
        "data: differs from byte 0x2",
        "gone: only in the first wheel",
        "new: only in the second wheel",
        "text: differs from line 300001",
    ]


def test_another_version_is_one_difference(compare):
    assert compare({}, {}, version="2.0") == ["demo-1.0.dist-info/METADATA: differs from line 3"]


def test_the_section_is_named(tmp_path, compare):
    first, second = (
        host_library(tmp_path / n / "a.so", f"int x = {n};", flags=["-Wl,--build-id=none"])
        for n in "12"
    )
    assert compare({"a.so": first}, {"a.so": second}) == [
        "a.so, section .data: the same size, other content"
    ]
    assert compare({"a.so": first}, {"a.so": first.read_bytes() + b"!"}) == [
        f"a.so: differs from byte {first.stat().st_size:#x}, outside every section"
    ]
    assert compare({"a.so": first}, {"a.so": first.read_bytes()[:999]}) == [
        "a.so: differs from byte 0x3e7"
    ]


def test_the_module_is_named(tmp_path, compare):
    first = cuda_library(tmp_path / "1/a.so", MIXED, ROOMY)
    changed = first.read_bytes().replace(b"mul.f32", b"add.f32")
    assert compare({"a.so": first}, {"a.so": changed}) == [
        "a.so, section .nv_fatbin, module 2: other code in PTX 9.0 for 8.0, sm_80 "
        "(the module of right)"
    ]
    other = cuda_library(tmp_path / "2/a.so", MIXED, FOREIGN)
    modules = [line for line in compare({"a.so": first}, {"a.so": other}) if "module" in line]
    assert len(modules) == 1
    assert "module 2: PTX 9.0 for 8.0, sm_80 against sm_90a" in modules[0]
    fewer = cuda_library(tmp_path / "3/a.so", PTX_ONLY)
    assert "a.so, section .nv_fatbin: 2 modules against 1" in compare(
        {"a.so": first}, {"a.so": fewer}
    )


@pytest.mark.parametrize(
    ("mode", "said"), [(0o644, "the same files"), (0o755, "executable only in the second")]
)
def test_packing_and_modes(tmp_path, mode, said):
    first = make_wheel(tmp_path, {"a.py": "1"})
    with zipfile.ZipFile(first) as old, zipfile.ZipFile(tmp_path / "b.whl", "w") as new:
        for name in old.namelist():
            info = zipfile.ZipInfo(name, (2001, 1, 1, 0, 0, 0))
            info.external_attr = (mode if name == "a.py" else 0o644) << 16
            new.writestr(info, old.read(name))
    (difference,) = compare_wheels(first, tmp_path / "b.whl")
    assert said in difference.detail


def test_what_is_no_wheel_is_refused(tmp_path):
    (tmp_path / "a.whl").write_text("text")
    with pytest.raises(InputError, match="not a wheel"):
        compare_wheels(tmp_path / "a.whl", tmp_path / "a.whl")
