"""What the audit says of GPU code: the engine's by family, any other by library."""

import struct

import pytest

from archwright.binary.fatbin import read_modules, read_payload
from archwright.binary.fatbin_writer import module_of
from archwright.check.audit.kernels import for_release
from archwright.core.models import read_toml
from archwright.core.resources import data_folder
from support.auditing import (
    FA2,
    FA3,
    KERNELS,
    audited,
    codes,
    engine_wheel,
    finding,
    manifest,
    statuses,
)
from support.cuda import Kernels, cuda_library, cuda_object, relocatable_library
from support.wheels import make_wheel

TRAP = "__trap();"
PTX_ONLY = {"codes": {"marlin-moe": "compute_80"}, "fa2": "compute_80"}


def test_a_native_engine_passes_and_says_what_was_not_judged(tmp_path):
    report = audited(engine_wheel(tmp_path), native_only=True)
    assert report.ok
    assert codes(report, "error", "warning", "info") == []
    assert codes(report, "unchecked") == ["compiled-at-first-use", "symbols-unchecked"]
    assert report.modules == {"native": 16, "jit": 0, "refused": 0, "absent": 0}
    assert report.verdict == "passed"


def test_refused_ptx_names_families_and_ways_out(tmp_path):
    report = audited(engine_wheel(tmp_path, **PTX_ONLY), "rtx5090", 575)
    refused = finding(report, "ptx-refused")
    assert (refused.severity, report.modules["refused"]) == ("error", 2)
    for words in ("PTX 9.0", "Marlin MoE (1)", "FlashAttention 2 (1)"):
        assert words in refused.message
    for words in ("archwright retarget", "driver 580", "archwright rehearse MODEL"):
        assert words in refused.fix
    assert statuses(report.families)["marlin"] == "native"


def test_ptx_that_the_driver_knows_is_a_warning_unless_native_code_is_demanded(tmp_path):
    wheel = engine_wheel(tmp_path, **PTX_ONLY)
    report = audited(wheel)
    assert (report.ok, codes(report), report.modules["jit"]) == (True, ["ptx-jit"], 2)
    assert statuses(report.families)["flash-attention-2"] == "jit"
    assert codes(audited(wheel, native_only=True), "error") == ["not-native"]


def test_code_for_12_0a_is_a_fault_on_gb10_alone(tmp_path):
    wheel = engine_wheel(tmp_path, codes={"fp4": "sm_120a"})
    assert codes(audited(wheel, "rtx5090")) == []
    report = audited(wheel)
    assert codes(report, "error") == ["kernel-absent"]
    assert "NVFP4 (built for 12.0a)" in finding(report, "kernel-absent").message
    assert [row.id for row in report.failing] == ["nvfp4"]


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
    report = audited(engine_wheel(tmp_path, codes={"marlin-moe": None}, files=pruned))
    assert codes(report, "error") == ["kernel-missing"]


def test_another_release_is_judged_by_the_nearest_and_more_gently(tmp_path):
    report = audited(engine_wheel(tmp_path, codes={"fp4": None}, version="0.34.1"))
    assert "0.35.0 was used" in finding(report, "nearest-release").message
    assert finding(report, "kernel-missing").severity == "warning"
    assert report.verdict == "passed"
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


def test_a_vllm_without_its_main_library(tmp_path):
    files = {FA2: cuda_library(tmp_path / "fa2.so", Kernels("sm_120f"))}
    for version in ("0.35.0", "0.19.0"):
        report = audited(make_wheel(tmp_path, files, name="vllm", version=version))
        assert codes(report, "error") == ["kernel-missing"]
    no_moe = engine_wheel(tmp_path, codes={"align": None, "top-k": None}, version="0.19.0")
    assert codes(audited(no_moe), "error") == ["kernel-missing"]


@pytest.mark.parametrize(("own", "code"), [(None, "kernel-missing"), ("sm_120a", "kernel-absent")])
def test_another_generations_kernel_does_not_stand_in(tmp_path, own, code):
    sm100 = Kernels("sm_120f", KERNELS["fp4"].replace("Sm120", "Sm100"))
    assert codes(audited(engine_wheel(tmp_path, codes={"fp4": own}, extra=[sm100]))) == [code]
    assert codes(audited(engine_wheel(tmp_path, extra=[sm100]))) == []


def test_a_kernel_that_only_traps(tmp_path):
    norm = Kernels("sm_120f", KERNELS["norm"], body=TRAP)
    report = audited(engine_wheel(tmp_path, codes={"norm": None}, extra=[norm]))
    assert (codes(report, "error"), statuses(report.families)["core"]) == (
        ["kernel-traps"],
        "traps",
    )


@pytest.mark.parametrize(
    ("code", "body", "made_by", "severity"),
    [
        ("sm_120f", TRAP, "build", "error"),
        ("sm_120f", "", "build", "error"),
        ("sm_120f", TRAP, "retarget", "warning"),
        ("compute_80", TRAP, "build", "warning"),
    ],
)
def test_asymmetric_int8_that_traps_never_passes(tmp_path, code, body, made_by, severity):
    guards = Kernels(code, "enable_sm80_to_sm89", body=body)
    report = audited(engine_wheel(tmp_path, extra=[guards], files=manifest(made_by=made_by)))
    assert finding(report, "kernel-traps").severity == severity
    assert [row.id for row in report.failing] == ["scaled-mm-c2x"]
    assert report.verdict == ("failed" if severity == "error" else "partial")


def test_traps_for_other_gpus_are_no_fault_and_unknown_ones_are_not_passed(tmp_path):
    extra = [Kernels("sm_120f", name, body=TRAP) for name in ("enable_sm89_to_sm90", "scale")]
    report = audited(engine_wheel(tmp_path, extra=extra))
    assert codes(report) == []
    assert finding(report, "traps-unjudged").message.endswith("is not known: scale.")


def test_traps_in_other_packages(tmp_path):
    trap = Kernels("sm_120f", body=TRAP)
    assert codes(audited(cuda_library(tmp_path / "a.so", trap))) == ["kernel-traps"]
    mixed = audited(cuda_library(tmp_path / "b.so", trap, Kernels("sm_120f", KERNELS["norm"])))
    assert (mixed.ok, "traps-unjudged" in codes(mixed, "unchecked")) == (True, True)


@pytest.mark.parametrize("suffix", ["cubin", "fatbin"])
def test_gpu_code_outside_libraries_is_judged(tmp_path, suffix):
    path = cuda_object(Kernels("sm_90a"))
    with path.open("rb") as stream:
        images = read_modules(path)[0].images
        code = read_payload(stream, images[0]) if suffix == "cubin" else module_of(stream, images)
    wheel = make_wheel(tmp_path, {f"demo/kernel.{suffix}": code})
    assert "only for 9.0a" in finding(audited(wheel), "kernel-absent").message
    assert audited(wheel, "h100").verdict == "passed"
    with_source = make_wheel(tmp_path, {f"demo/kernel.{suffix}": code, "demo/kernel.cu": ""})
    assert audited(with_source).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("member", "code", "verdict", "last_line"),
    [
        ("demo/ops.py", "nothing-examined", "failed", "Nothing was audited."),
        ("demo/cut.cubin", "loose-gpu-code", "failed", "Nothing was audited."),
        ("demo/kernel.cu", "compiled-at-first-use", "inconclusive", "No errors, but no code"),
    ],
)
def test_what_was_not_examined_is_not_passed(
    archwright, tmp_path, member, code, verdict, last_line
):
    wheel = make_wheel(
        tmp_path, {member: b"\x7fELF" * member.endswith("cubin")}, tag="py3-none-any"
    )
    report = audited(wheel)
    assert (report.verdict, code in codes(report, "error", "unchecked")) == (verdict, True)
    assert archwright("audit", wheel, "--gpu", "gb10").stdout.splitlines()[-1].startswith(last_line)


@pytest.fixture(scope="module")
def relocatable(tmp_path_factory):
    return relocatable_library(tmp_path_factory.mktemp("rdc"))


def test_relocatable_code_is_linked_anew_from_its_ptx(relocatable):
    assert codes(audited(relocatable, "A100")) == []
    assert codes(audited(relocatable)) == ["ptx-jit"]
    assert "ptx-refused" in codes(audited(relocatable, "rtx5090", 575))
    assert codes(audited(relocatable, "T4")) == ["kernel-absent"]


def test_a_static_runtime_needs_its_driver(relocatable):
    assert codes(audited(relocatable, "A100", 570)) == ["cuda-major"]
    assert audited(relocatable, "A100", None).machine.driver.branch == 580


def test_pruning_names_only_families_that_exist():
    for path in data_folder("recipes").glob("*/models.toml"):
        groups = read_toml(path)["groups"].values()
        named = {family for group in groups for family in group.get("families", [])}
        assert named <= set(for_release(path.parent.name).families)
