"""The shipped rules, on kernels whose fate the library's own dispatch has shown."""

from dataclasses import replace

import pytest

from archwright.builder.externals import retarget_rules
from archwright.builder.request import request_for
from archwright.gpu.arch import parse_arch
from archwright.recipe.catalog import find_recipe, release_folder
from archwright.retarget.rules import read_rules


def mangled(kernel, tile, flags):
    sizes = "".join(f"Li{size}E" for size in tile)
    traits = f"23Flash_fwd_kernel_traitsI{sizes}Li4ELb0ELb0EN7cutlass6half_tE"
    base = f"19Flash_kernel_traitsI{sizes}Li4ES3_EE"
    arguments = "".join(f"Lb{flag}E" for flag in flags)
    return f"_ZN5flash{len(kernel)}{kernel}I{traits}{base}{arguments}EEvNS_16Flash_fwd_paramsE"


@pytest.mark.parametrize(
    ("kernel", "tile", "flags", "launched"),
    [
        ("flash_fwd_kernel", (128, 128, 64), "01010110", True),
        ("flash_fwd_kernel", (128, 128, 64), "00001100", False),
        ("flash_fwd_kernel", (128, 128, 32), "00000100", False),
        ("flash_fwd_kernel", (256, 64, 64), "01000100", True),
        ("flash_fwd_splitkv_kernel", (128, 64, 128), "00001110", True),
        ("flash_fwd_splitkv_kernel", (128, 64, 128), "10101100", True),
        ("flash_fwd_splitkv_kernel", (128, 64, 128), "01001010", False),
        ("flash_fwd_splitkv_kernel", (128, 64, 128), "00011000", False),
        ("flash_fwd_splitkv_kernel", (128, 64, 64), "10001000", True),
        ("flash_fwd_splitkv_kernel", (128, 64, 64), "00001010", False),
        ("flash_fwd_splitkv_kernel", (192, 64, 64), "00001010", True),
    ],
)
def test_flash_attention_keeps_what_vllm_can_launch(kernel, tile, flags, launched):
    rules, name = read_rules(release_folder("0.35.0")), mangled(kernel, tile, flags)
    assert rules.reaches(parse_arch("12.1a"), name) == launched
    assert rules.reaches(parse_arch("8.6"), name)


def test_a_build_uses_the_rules_only_on_the_releases_own_wheel(tmp_path):
    request = request_for(find_recipe("12.1a", "0.35.0"))
    nightly = request.lock.official.model_copy(update={"version": "0.35.1.dev7"})
    fork = replace(request, lock=request.lock.model_copy(update={"official": nightly}))
    assert retarget_rules(request, tmp_path).patterns
    assert not retarget_rules(fork, tmp_path).patterns
