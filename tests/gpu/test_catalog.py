import pytest
from hypothesis import given
from hypothesis import strategies as st

from archwright.core.errors import InputError
from archwright.gpu.arch import Arch, parse_arch
from archwright.gpu.catalog import all_gpus, driver_for_ptx, find_driver, find_gpu, gpus_for

ARCHS = st.builds(Arch, st.integers(3, 99), st.integers(0, 9), st.sampled_from(["", "a", "f"]))


@given(ARCHS)
def test_every_spelling_of_an_architecture_is_read_back(arch):
    for text in (str(arch), arch.sm, arch.label, arch.sm[3:], f" {arch.sm.upper()}\r\n"):
        assert parse_arch(text) == arch


@given(st.text(max_size=12))
def test_any_text_gives_an_architecture_or_a_clear_error(text):
    try:
        arch = parse_arch(text)
    except InputError:
        return
    assert parse_arch(str(arch)) == arch


@pytest.mark.parametrize(
    "text", ["gb10", "GB10", "spark", "DGX Spark", " dgx-spark ", "NVIDIA GB10"]
)
def test_a_gpu_name_gives_its_plain_capability(text):
    assert parse_arch(text) == Arch(12, 1)


@pytest.mark.parametrize("text", ["", "12", "12.1b", "12.0;12.1", "12,1", "sm_", "gb11"])
def test_what_is_no_architecture_is_refused(text):
    with pytest.raises(InputError, match="unknown architecture"):
        parse_arch(text)


@pytest.mark.parametrize(
    ("arch", "machine_code", "ptx"),
    [
        ("12.1a", True, True),
        ("12.0", True, True),
        ("12.0f", True, True),
        ("12.0a", False, False),
        ("12.2", False, False),
        ("10.0f", False, False),
        ("9.0a", False, False),
        ("8.0", False, True),
    ],
)
def test_what_runs_on_gb10(arch, machine_code, ptx):
    assert parse_arch(arch).runs_on((12, 1)) is machine_code
    assert parse_arch(arch).ptx_runs_on((12, 1)) is ptx


def test_no_name_stands_for_two_gpus():
    for gpu in all_gpus():
        assert {find_gpu(name).id for name in (gpu.id, gpu.name, *gpu.aliases)} == {gpu.id}


def test_a_misspelt_gpu_gets_a_suggestion():
    with pytest.raises(InputError, match="did you mean rtx5090"):
        find_gpu("rtx5099")


@pytest.mark.parametrize(
    ("name", "gpu", "capability"),
    [
        ("sm_121", "gb10", (12, 1)),
        ("12.0a", "sm_120", (12, 0)),
        ("RTX PRO 5000", "sm_120", (12, 0)),
        ("NVIDIA RTX PRO 4500 Blackwell", "sm_120", (12, 0)),
        ("RTX 5000 Ada Generation", "sm_89", (8, 9)),
        ("RTX 4090", "sm_89", (8, 9)),
        ("rtx4070ti", "sm_89", (8, 9)),
        ("rtx5070ti", "rtx5090", (12, 0)),
        ("NVIDIA A100-SXM4-80GB", "sm_80", (8, 0)),
        ("Tesla T4", "sm_75", (7, 5)),
    ],
)
def test_other_gpus_are_known_by_their_architecture(name, gpu, capability):
    assert (find_gpu(name).id, find_gpu(name).capability) == (gpu, capability)


@pytest.mark.parametrize("name", ["RTX 6090", "GTX 1080", "409"])
def test_an_unknown_gpu_is_not_taken_for_another_series(name):
    with pytest.raises(InputError, match="unknown GPU") as caught:
        find_gpu(name)
    assert "did you mean" not in caught.value.message


def test_family_code_serves_more_gpus_than_specific_code():
    assert [gpu.id for gpu in gpus_for(parse_arch("12.1a"))] == ["gb10"]
    assert [gpu.id for gpu in gpus_for(parse_arch("12.0f"))] == ["rtx5090", "rtxpro6000", "gb10"]


def test_drivers():
    spark = find_driver(" 580.95.05 ")
    assert (spark.accepts((9, 0)), spark.accepts((9, 2))) == (True, False)
    assert find_driver("R581").ptx == spark.ptx
    assert driver_for_ptx((9, 2)).branch == 595
    assert not find_driver(990).known


@pytest.mark.parametrize("text", ["13.0", "", "new", "470"])
def test_what_is_no_usable_driver_is_refused(text):
    with pytest.raises(InputError, match="driver"):
        find_driver(text)
