"""Which code a command is changed to give. tests/builder/test_canary.py builds such a wheel."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from archwright.core.scheduler import Cost
from archwright.gpu.arch import Arch, parse_arch
from archwright.plan.gencode import GpuCode, read_codes, with_code
from archwright.plan.native import assembled
from archwright.plan.unit import Unit


def unit(options, compiler="nvcc"):
    argv = (compiler, "-O3", *options.split(), "-c", "a.cu")
    return Unit("a.cu", "_C", Path("a.cu"), Path("a.o"), argv, Cost(1, 1))


def pair(virtual, real):
    return f"-gencode arch=compute_{virtual},code={real}"


@pytest.mark.parametrize(
    ("gpu", "options", "result"),
    [
        ("12.1a", f"{pair(80, 'sm_80')} {pair(80, 'compute_80')}", pair(80, "sm_121a")),
        ("12.1a", f"{pair(90, 'compute_90')} {pair(80, 'compute_80')}", pair(90, "sm_121a")),
        ("12.1a", '--generate-code=arch=compute_89,code="[sm_89,compute_89]"', pair(89, "sm_121a")),
        ("12.1a", "-arch=sm_80", pair(80, "sm_121a")),
        ("12.1a", "--gpu-architecture compute_80 -code sm_86,sm_89", pair(80, "sm_121a")),
        ("12.1a", f"{pair(120, 'sm_120')} {pair('103a', 'sm_103a')}", pair(120, "sm_121a")),
        ("12.1a", pair("120f", "sm_120f"), pair("120f", "sm_121a")),
        ("12.1a", pair("120a", "sm_120a"), pair("121a", "sm_121a")),
        ("12.1a", "-arch=native", pair("121a", "sm_121a")),
        ("12.0f", pair(80, "compute_80"), pair(80, "sm_120")),
    ],
)
def test_a_command_gets_machine_code_from_the_best_ptx_that_it_names(gpu, options, result):
    changed = assembled(unit(options), parse_arch(gpu))
    assert (changed.argv, changed.asked) == (unit(result).argv, unit(options).code)


@pytest.mark.parametrize(
    ("gpu", "given"),
    [
        ("12.1a", unit(f"{pair('121a', 'sm_121a')} {pair(80, 'compute_80')}")),
        ("12.1a", unit(pair("90a", "sm_90a"))),
        ("12.0f", unit(pair(120, "sm_120"))),
        ("12.0f", unit(pair("120a", "sm_120a"))),
        ("9.0a", unit(pair(100, "compute_100"))),
        ("12.1a", unit("-march=native", "g++")),
    ],
)
def test_a_command_that_is_right_or_beyond_help_is_kept(gpu, given):
    assert assembled(given, parse_arch(gpu)) == given


WORDS = ["-gencode", "-arch", "-code", "=", ",", "arch=", "code=", "sm_80", "compute_90a", "sm_10"]


@given(st.lists(st.lists(st.sampled_from(WORDS), max_size=6).map("".join), max_size=8))
def test_any_command_ends_up_with_just_the_code_that_is_put_in(words):
    code = GpuCode(Arch(8, 0), Arch(12, 1, "a"))
    argv = ["nvcc", *words, "-c", "a.cu"]
    read_codes(argv)
    assert read_codes(with_code(argv, code.virtual, code.real)) == [code]
