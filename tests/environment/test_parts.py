"""A module that is compiled by parts gives what the whole one gives, with the real g++."""

import ctypes
import logging
import subprocess
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest
from filelock import FileLock

from archwright.environment.hook import parts
from archwright.environment.hook.part_rules import RULES

DECLARATIONS = """
#include <stdexcept>
namespace flashinfer {
enum class MaskMode { none, causal };
struct Wide { long words[9]; };
template <MaskMode M>
Wide BatchPrefillWithPagedKVCacheDispatched(int, int, int, int, int, int, int, double, Wide);
extern int offset;
}
"""
PART = """
namespace flashinfer {
template <> Wide BatchPrefillWithPagedKVCacheDispatched<MaskMode(MASK)>(
    int a, int b, int c, int d, int e, int f, int g, double scale, Wide wide) {
  if (a < 0) throw std::runtime_error("negative");
  wide.words[8] += MASK * 1000 + scale * (a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g);
  return wide;
}
}
"""
BINDING = """
using namespace flashinfer;
extern "C" long __tvm_ffi_run(int mask, int a) try {
  auto function = mask ? BatchPrefillWithPagedKVCacheDispatched<MaskMode::causal>
                       : BatchPrefillWithPagedKVCacheDispatched<MaskMode::none>;
  return function(a, 2, 3, 4, 5, 6, 7, 0.5, {{0, 0, 0, 0, 0, 0, 0, 0, 30}}).words[8] + EXTRA;
} catch (std::runtime_error&) { return -1; } catch (std::logic_error&) { return -2; }
"""
PAGED = "batch_prefill_paged_kernel_mask_{}.cu"


@pytest.fixture
def flashinfer(tmp_path):
    """The little of `flashinfer.jit.core` that the hook uses, with the hook applied."""
    compiled = set()

    @dataclass
    class JitSpecNvcc:
        name: str
        sources: list
        extra_ldflags: tuple = ()
        build_dir = tmp_path / "build"
        jit_library_path = build_dir / "module.so"
        lock_path = tmp_path / "lock"

        def build(self, verbose=None):
            compiled.update(source.name for source in self.sources if source.suffix == ".cu")
            self.build_dir.mkdir(exist_ok=True)
            command = ["g++", "-shared", "-fPIC", "-xc++", *self.sources, *self.extra_ldflags]
            subprocess.run([*command, "-o", self.jit_library_path], check=True)

        def load(self, so_path=None):
            return ctypes.CDLL(str(so_path or self.jit_library_path))["__tvm_ffi_run"]

    def module(extra="0", **changes):
        texts = {PAGED.format(mask): PART.replace("MASK", str(mask)) for mask in (0, 1)}
        texts |= {"binding.cu": BINDING.replace("EXTRA", extra)}
        texts |= {PAGED.format(name[-1]): text for name, text in changes.items()}
        for name, text in texts.items():
            (tmp_path / name).write_text(DECLARATIONS + text)
        spec = JitSpecNvcc("batch_prefill_test", [tmp_path / name for name in texts])
        spec.build()
        return spec

    logger = logging.getLogger(__name__)
    own = {"FileLock": FileLock, "write_if_different": Path.write_text, "logger": logger}
    parts.compile_in_parts(SimpleNamespace(JitSpecNvcc=JitSpecNvcc, **own))
    return SimpleNamespace(module=module, compiled=compiled)


def test_a_part_is_compiled_at_its_first_call_and_is_there_at_the_next_start(flashinfer, tmp_path):
    spec = flashinfer.module()
    run = spec.load()
    assert flashinfer.compiled == {"binding.cu"}
    assert [run(1, 1), run(1, 3), run(1, -1)] == [1100, 1101, -1]
    assert flashinfer.compiled == {"binding.cu", PAGED.format(1)}

    # As a warm archive gives it to an environment, which may then need another part.
    spec.build()
    (ahead := tmp_path / "ahead.so").write_bytes(spec.jit_library_path.read_bytes())
    flashinfer.compiled.clear()
    run = spec.load(ahead)
    assert (run(1, 1), flashinfer.compiled) == (1100, set())
    assert run(0, 1) == 100


def test_a_rule_that_names_the_wrong_file_costs_only_time(flashinfer):
    swapped = {f"mask_{mask}": PART.replace("MASK", str(1 - mask)) for mask in (0, 1)}
    assert flashinfer.module(**swapped).load()(1, 1) == 1100
    assert len(flashinfer.compiled) == 3


def test_a_variable_of_a_part_has_no_stub(flashinfer):
    spec = flashinfer.module(extra="offset", mask_2="int flashinfer::offset = 7;")
    assert spec.load()(0, 1) == 107


def test_a_part_that_does_not_compile_is_an_error_that_flashinfer_cannot_take_for_a_misfit(
    flashinfer,
):
    run = flashinfer.module(mask_1="broken").load()
    assert [run(1, 1), run(0, 1)] == [-2, 100]


def test_the_user_can_have_whole_modules(flashinfer, monkeypatch):
    monkeypatch.setenv(parts.WHOLE_VARIABLE, "1")
    flashinfer.module()
    assert len(flashinfer.compiled) == 3


@pytest.mark.parametrize(
    ("module", "function", "right", "wrong"),
    [
        (
            "gemm_sm120",
            "cudaError flashinfer::gemm::Scaled<1, true, cutlass::half_t>(void*, int)",
            "template cudaError_t\nScaled<\n 1,\n true, cutlass::half_t>(void*, int);",
            "template cudaError_t\nScaled<\n 1,\n false, cutlass::half_t>(void*, int);",
        ),
        (
            "gemm_sm120",
            "flashinfer::dispatch_prefill(Params const&)",
            "Result dispatch_prefill(const Params& p) {}",
            "Result other() {\n  return dispatch_prefill(p);\n}",
        ),
    ],
)
def test_a_function_is_found_in_the_file_that_defines_it(tmp_path, module, function, right, wrong):
    (tmp_path / "right.cu").write_text(right)
    (tmp_path / "wrong.cu").write_text(wrong)
    rule = next(rule for rule in RULES if rule.module == module)
    assert list(rule.find([function], [*tmp_path.iterdir()])) == [tmp_path / "right.cu"]


@pytest.fixture
def experts(tmp_path):
    """Finds parts among files that are shaped like those of FlashInfer's MoE module."""
    rule = next(rule for rule in RULES if rule.module == "fused_moe_120")
    (folder := tmp_path / "csrc" / "moe").mkdir(parents=True)
    (folder / "beside.h").touch()

    def find(texts, *functions):
        for name, text in texts.items():
            (folder / name).write_text(text)
        return [*rule.find(functions, [folder / name for name in texts]).values()]

    return find


def test_only_the_class_whose_member_was_called_is_instantiated(experts):
    text = '#include "beside.h"\n#include "far.h"\ntemplate class Runner<float>;\n'
    text += "// template class Other<int>;\ntemplate class Runner<half, int>;\n"
    (part,) = experts({"all.cu": text}, "ns::Runner<__half, int>::run(void*)", "free(int)")
    assert [line for line in part.splitlines() if line] == [
        '#include "moe/beside.h"',
        '#include "far.h"',
        "template class ns::Runner<__half, int>;",
    ]


def test_a_class_that_files_define_in_different_ways_is_left_to_the_whole_module(experts):
    texts = {f"{name}.cu": f"#define {name}\ntemplate class Runner<{name}>;" for name in "AB"}
    assert experts(texts, "ns::Runner<A>::Runner()") == []


def test_every_tile_for_the_called_types_is_kept_and_no_other_type(experts):
    lines = [
        f"INSTANTIATE_GEMM(Sm120, {weights}, {weights}, half, {tile});"
        for weights in ("SafeFP4", "__nv_fp8_e4m3")
        for tile in (128, 256)
    ]
    texts = {"mixed.generated.cu": "\n".join(lines), "fp8.generated.cu": lines[-1]}
    called = "void ns::launch<cutlass::arch::Sm120, __nv_fp4_e2m1, __nv_fp4_e2m1, __half, 128>(int)"
    (part,) = experts(texts, called)
    assert part.strip().splitlines() == lines[:2]
