"""What the audit says of GPU code: the engine's by family, any other by library."""

import struct

import pytest

from archwright.binary.fatbin import read_modules
from archwright.check.audit.kernels import for_release
from archwright.core.machine import host_cpu
from archwright.core.models import read_toml
from archwright.core.resources import data_folder
from archwright.recipe.manifest import Manifest
from support.auditing import FA3, audited, codes, engine_wheel, finding, statuses
from support.cuda import Kernels, cuda_library
from support.wheels import make_wheel

PTX_ONLY = {"codes": {"marlin-moe": "compute_80"}, "fa2": "compute_80"}


def manifest(**fields):
    cpu = host_cpu()
    made = Manifest(
        made_by="build", package="vllm", version="0.35.0", arch="12.1a", cpu=cpu, host=cpu,
        binaries={}, **fields,
    )  # fmt: skip
    return {"vllm-0.35.0.dist-info/archwright.json": made.to_bytes()}


def test_a_native_engine_passes_and_says_what_was_not_judged(tmp_path):
    report = audited(engine_wheel(tmp_path), native_only=True)
    assert report.ok
    assert codes(report, "error", "warning", "info") == []
    assert codes(report, "unchecked") == ["compiled-at-first-use", "symbols-unchecked"]
    assert report.modules == {"native": 16, "jit": 0, "refused": 0, "absent": 0}
    assert set(statuses(report.models).values()) == {"ok"}


def test_refused_ptx_names_families_models_and_ways_out(tmp_path):
    report = audited(engine_wheel(tmp_path, **PTX_ONLY), "rtx5090", 575)
    refused = finding(report, "ptx-refused")
    assert (refused.severity, report.modules["refused"]) == ("error", 2)
    for words in ("PTX 9.0", "Marlin MoE (1)", "FlashAttention 2 (1)", "gpt-oss", "Qwen-VL"):
        assert words in refused.message
    for words in ("archwright retarget", "driver 580", "--moe-backend triton", "TORCH_SDPA"):
        assert words in refused.fix
    assert statuses(report.families)["marlin"] == "native"


def test_only_the_models_that_use_a_family_are_affected(tmp_path):
    report = audited(engine_wheel(tmp_path, codes=PTX_ONLY["codes"]), "rtx5090", 575)
    assert [row.id for row in report.models if row.status == "fails"] == ["gpt-oss"]
    assert report.models[0].avoid == "--moe-backend triton"


def test_ptx_that_the_driver_knows_is_a_warning_unless_native_code_is_demanded(tmp_path):
    wheel = engine_wheel(tmp_path, **PTX_ONLY)
    report = audited(wheel)
    assert (report.ok, codes(report), report.modules["jit"]) == (True, ["ptx-jit"], 2)
    assert statuses(report.models)["qwen-vl"] == "jit"
    assert codes(audited(wheel, native_only=True), "error") == ["not-native"]


def test_code_for_12_0a_is_a_fault_on_gb10_alone(tmp_path):
    wheel = engine_wheel(tmp_path, codes={"fp4": "sm_120a"})
    assert codes(audited(wheel, "rtx5090")) == []
    report = audited(wheel)
    assert codes(report, "error") == ["kernel-absent"]
    assert "NVFP4 (built for 12.0a)" in finding(report, "kernel-absent").message
    assert statuses(report.models)["nvfp4"] == "fails"


def test_absent_modules_that_the_engine_does_not_call_are_no_fault(tmp_path):
    fa3 = cuda_library(tmp_path / "fa3.so", Kernels("sm_90a"))
    hoppers_own = Kernels("sm_90a", "vllm::cutlass_3x_gemm")
    report = audited(engine_wheel(tmp_path, extra=[hoppers_own], files={FA3: fa3}))
    assert (codes(report), report.modules["absent"]) == ([], 2)
    assert statuses(report.families)["flash-attention-3"] == "unused"


def test_one_native_module_does_not_excuse_its_absent_sibling(tmp_path):
    report = audited(engine_wheel(tmp_path, extra=[Kernels("sm_90a", "marlin::Marlin")]))
    assert statuses(report.families)["marlin"] == "absent"


def test_an_unknown_absent_module_is_not_passed(tmp_path):
    report = audited(engine_wheel(tmp_path, extra=[Kernels("sm_90a")]))
    assert report.ok
    assert "scale" in finding(report, "absent-unjudged").message


def test_a_part_that_was_never_compiled(tmp_path):
    report = audited(engine_wheel(tmp_path, codes={"fp8-block": None}, fa2=None))
    missing = finding(report, "kernel-missing")
    assert missing.severity == "error"
    assert "FlashAttention 2; FP8 scaled_mm (per block)" in missing.message


def test_the_manifest_excuses_only_what_its_models_do_not_need(tmp_path):
    pruned = manifest(models=("gpt-oss",), left_out=("flash-attention-2",))
    report = audited(engine_wheel(tmp_path, codes={"fp4": None}, fa2=None, files=pruned))
    assert report.ok
    assert "FlashAttention 2, NVFP4" in finding(report, "left-out").message
    assert [row.id for row in report.models if row.status != "left-out"] == ["gpt-oss"]
    report = audited(engine_wheel(tmp_path, codes={"marlin-moe": None}, files=pruned))
    assert codes(report, "error") == ["kernel-missing"]


def test_another_release_is_judged_by_the_nearest_and_more_gently(tmp_path):
    report = audited(engine_wheel(tmp_path, codes={"fp4": None}, version="0.34.1"))
    assert "0.35.0 was used" in finding(report, "nearest-release").message
    assert finding(report, "kernel-missing").severity == "warning"
    assert statuses(report.models)["nvfp4"] == "unchecked"
    assert codes(audited(engine_wheel(tmp_path, version="0.35.0+cu130.sm121a.1")), "info") == []


@pytest.mark.parametrize("name", ["vllm", "torch"])
def test_a_build_without_cuda(tmp_path, name):
    wheel = make_wheel(tmp_path, {f"{name}/__init__.py": ""}, name=name)
    assert codes(audited(wheel)) == ["no-gpu-code"]


def test_a_lone_library_of_the_engine_is_judged_by_family(tmp_path):
    library = cuda_library(tmp_path / "_vllm_fa2_C.abi3.so", Kernels("compute_80"))
    report = audited(library, "rtx5090", 575)
    assert statuses(report.families) == {"flash-attention-2": "refused"}
    assert "partial-engine" in codes(report, "unchecked")
    assert "kernel-missing" not in codes(report)


@pytest.mark.parametrize(
    ("built", "driver", "expected"),
    [
        (["sm_120f"], 580, []),
        (["sm_120f", "sm_90a"], 580, ["absent-unjudged"]),
        (["sm_90a"], 580, ["kernel-absent"]),
        (["compute_80"], 580, ["ptx-jit"]),
        (["compute_80"], 575, ["ptx-refused", "cuda-major"]),
        (["sm_120f"], 565, ["driver-too-old", "cuda-major"]),
    ],
)
def test_other_wheels_are_judged_by_library(tmp_path, built, driver, expected):
    library = cuda_library(tmp_path / "libdemo.so", *map(Kernels, built))
    report = audited(make_wheel(tmp_path, {"demo/libdemo.so": library}), "rtx5090", driver)
    always = {"symbols-unchecked", "system-unchecked"}
    assert [each.code for each in report.findings if each.code not in always] == expected
    assert (report.families, report.libraries[0].path) == ((), "demo/libdemo.so")


@pytest.mark.parametrize(
    ("field", "value", "code"), [(26, 99, "driver-unknown"), (0, 0x40, "unknown-gpu-code")]
)
def test_code_from_the_future_is_not_passed(tmp_path, field, value, code):
    library = cuda_library(tmp_path / "libdemo.so", Kernels("compute_80"))
    assert code not in codes(audited(library, driver=990), "unchecked")
    data = bytearray(library.read_bytes())
    struct.pack_into("<H", data, read_modules(library)[0].images[0].offset + field, value)
    library.write_bytes(data)
    assert code in codes(audited(library, driver=990), "unchecked")


def test_gpu_code_outside_libraries_is_not_passed(tmp_path):
    report = audited(make_wheel(tmp_path, {"demo/kernel.cubin": b"\x7fELF"}))
    assert codes(report, "unchecked") == ["compiled-at-first-use", "loose-gpu-code"]


def test_pruning_names_only_families_that_exist():
    for path in data_folder("recipes").glob("*/models.toml"):
        groups = read_toml(path)["groups"].values()
        named = {family for group in groups for family in group.get("families", [])}
        assert named <= set(for_release(path.parent.name).families)
