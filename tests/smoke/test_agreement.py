import math

import pytest

from archwright.core.errors import InputError
from archwright.gpu.target import choose_target
from archwright.recipe.catalog import find_recipe, recipes_of
from archwright.smoke.backends import expected_kernels, small_arguments
from archwright.smoke.probes.agreement import Agreement, check_draws, check_kernels
from archwright.smoke.probes.verdict import Failure
from archwright.smoke.settings import read_settings

SETTINGS = read_settings(find_recipe("12.1a", "0.35.0"))


def agreement(prefill, decode):
    made = Agreement()
    for part, distances in (("prefill", prefill), ("decode", decode)):
        for distance in distances:
            made.add(part, [-1 + distance, -2 - distance], [-1, -2])
    return made


def test_rounding_is_tolerated():
    assert agreement([0.01] * 50 + [0.1], [0.02]).faults(0.03) == []


@pytest.mark.parametrize(
    ("prefill", "decode", "part"),
    [
        ([0.0] * 500, [0.04], "decode"),
        ([0.0] * 500 + [0.5], [0.0], "prefill"),
        ([0.0], [0.0, math.nan], "decode"),
        ([math.inf], [0.0], "prefill"),
    ],
)
def test_a_fault_is_not_averaged_away(prefill, decode, part):
    assert [fault.split()[0] for fault in agreement(prefill, decode).faults(0.03)] == [part]


def test_comparing_nothing_fails():
    with pytest.raises(Failure):
        Agreement().faults(0.03)


@pytest.mark.parametrize(
    ("drawn", "best", "fault"),
    [
        (-1, 1, None),
        (-2, 1, "outside its best 1"),
        (-2, 2, None),
        (-3, 2, "outside its best 2"),
        (-3, None, None),
        (-1, None, "only drew the best"),
        (-math.inf, None, "impossible"),
    ],
)
def test_draws(drawn, best, fault):
    steps = [(-1, [-1, -1, -2]), (drawn, [-2, -1, -3])]
    if fault:
        with pytest.raises(Failure, match=fault):
            check_draws("it", steps, best)
    else:
        assert check_draws("it", steps, best) is None


def expected(arch, model):
    target = choose_target(arch=arch)
    arguments = small_arguments("0.35.0", target, SETTINGS, model, {})
    return expected_kernels(SETTINGS, model, arguments)


@pytest.mark.parametrize("model", SETTINGS.models)
def test_every_recipes_pins_can_be_checked(model):
    assert all(len(expected(file.recipe.arch, model)) >= 1 for file in recipes_of("0.35.0"))
    assert expected("9.0a", model) == expected("12.1a", model)


def test_what_owners_run_has_a_damaged_twin():
    own = {name: model for name, model in SETTINGS.models.items() if model.majors}
    assert {"nvfp4", "hybrid", "fp8-cache", "fast-fp8", "fast-nvfp4"} <= own.keys()
    assert [name for name, model in own.items() if not model.damage] == []


@pytest.mark.parametrize(
    ("accepted", "faults"), [(2, []), (1, ["1 of 40 drafted tokens were accepted"])]
)
def test_a_draft_head_must_get_the_planted_reply_accepted(accepted, faults):
    made = agreement([0.01], [0.01])
    made.drafts = accepted, 40
    assert made.faults(0.03) == faults


def test_a_fallback_is_noticed():
    ran = [
        "kernel_unified_attention",
        "void flashinfer::sampling::TopKSamplingFromProbKernel<1024>",
    ]
    with pytest.raises(Failure, match="did not run: Marlin experts;"):
        check_kernels([*ran, "_matmul_ogs_NNT_bf16"], expected("12.1a", "gpt-oss"))
    check_kernels([*ran, "void marlin_moe_wna16::Marlin<1l>"], expected("12.1a", "gpt-oss"))


def test_settings_as_people_write_them(tmp_path):
    config = tmp_path / "own.yaml"
    config.write_bytes(b"\xef\xbb\xbfmoe_backend: Marlin \r\nlinear-backend: auto\r\n")
    assert "Marlin experts" in expected_kernels(SETTINGS, "gpt-oss", ["--config", str(config)])
    config.write_text("attention-backend: FLEX_ATTENTION\n")
    with pytest.raises(InputError, match="pins attention-backend: flex_attention"):
        expected_kernels(SETTINGS, "gpt-oss", ["--config", str(config)])
