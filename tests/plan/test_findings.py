"""Each finding, on a project with the fault and one without. The compiled library is the oracle."""

import pytest

from archwright.binary.cubin import read_cubin
from archwright.binary.fatbin import read_modules, read_payload
from archwright.cli.plan_report import show_plan
from archwright.plan.generation import missing_families
from archwright.plan.unit import without_outputs
from support.cuda import run
from support.gated_project import FILES, GatedProject, gate

GEMM = gate("GEMM_ARCHS", "12.1a", "gemm.cu", "ENABLE_GEMM")

WRAPPED = """#include "ops.h"
struct Gemm {{ __device__ void operator()(float* x) {{ x[0] += 1; }} }};
template <typename Kernel>
struct enable_sm120 : Kernel {{
  __device__ void operator()(float* x) {{
#if {condition}
    Kernel::operator()(x);
#else
    {otherwise}
#endif
  }}
}};
template <typename Kernel> struct Config {{ using Type = enable_sm120<Kernel>; }};
__global__ void gemm_kernel(float* x) {{ {kernel}()(x); }}
void gemm(int64_t rows) {{ gemm_kernel<<<rows, 1>>>(nullptr); }}
"""


def wrapped(condition, otherwise="", kernel="Config<Gemm>::Type"):
    return {"gemm.cu": WRAPPED.format(condition=condition, otherwise=otherwise, kernel=kernel)}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return GatedProject(tmp_path_factory.mktemp("gated"))


def only(plan, code, severity="error"):
    assert [(finding.code, finding.severity) for finding in plan.findings] == [(code, severity)]
    assert plan.ok == (severity != "error")
    return plan.findings[0].message


def compiled_images(project):
    done = project.compile()
    assert done.returncode == 0, done.stdout
    modules = read_modules(project.library)
    return [{f"{image.kind} {image.arch}" for image in module.images} for module in modules]


def gemm_machine_code(project):
    assert project.compile().returncode == 0
    with project.library.open("rb") as stream:
        images = [image for module in read_modules(project.library) for image in module.images]
        return next(p for image in images if b"gemm_kernel" in (p := read_payload(stream, image)))


def test_a_sound_project_has_no_findings_and_links(project, capsys):
    plan = project.plan(GEMM, gate("HOPPER_ARCHS", "9.0a", "machete.cu"))
    assert plan.findings == ()
    assert compiled_images(project) == [{"sass 12.1a"}] * 2

    result = plan.to_json()
    assert {unit["source"]: unit["sass"] for unit in result["units"]} == {
        "csrc/bindings.cpp": [],
        "csrc/norm.cu": ["12.1a"],
        "csrc/gemm.cu": ["12.1a"],
    }
    assert result["skipped"] == [
        {"gate": "HOPPER_ARCHS", "line": 14, "admits": ["9.0a"], "sources": ["csrc/machete.cu"]}
    ]
    assert (result["estimate"]["cpu_seconds"], result["estimate"]["wall_seconds"]) == (30, 20)
    show_plan(plan, files=True)
    shown = capsys.readouterr().out
    assert all(text in shown for text in ("csrc/gemm.cu", "sm_121a", "machete.cu", "No errors"))


def test_an_architecture_that_silently_falls_back(project):
    message = only(project.plan(supported="9.0a;12.0"), "arch-changed")
    assert '1 for 12.0, because of CUDA_SUPPORTED_ARCHS "9.0a;12.0" (CMakeLists.txt:4)' in message
    assert compiled_images(project) == [{"sass 12.0"}]


def test_family_code_for_some_files_is_only_a_warning(project):
    plan = project.plan(gate("GEMM_ARCHS", "12.0f", "gemm.cu"))
    assert "GEMM_ARCHS" in only(plan, "arch-changed", "warning")


def test_a_family_left_as_ptx(project):
    message = only(project.plan(gate("MARLIN_ARCHS", "8.0+PTX", "gemm.cu")), "ptx-only")
    assert "csrc/gemm.cu" in message
    assert 'MARLIN_ARCHS "8.0+PTX" (CMakeLists.txt:8)' in message
    assert {"sass 8.0", "ptx 8.0"} in compiled_images(project)


def test_a_file_compiled_for_another_gpu(project):
    plan = project.plan("list(APPEND SOURCES csrc/gemm.cu)", "compile_for(csrc/gemm.cu 12.0a)")
    assert "sm_120a" in only(plan, "no-code", "warning")
    assert {"sass 12.0a"} in compiled_images(project)


@pytest.mark.parametrize(
    ("admits", "lacking"), [("12.0a", True), ("12.0f", False), ("12.0:;9.0a", False)]
)
def test_a_file_that_only_the_first_gpu_of_the_generation_gets(project, admits, lacking):
    plans = [
        project.plan(gate("FP4", admits, "gemm.cu"), arch=arch, supported="12.0a;12.1a")
        for arch in ("12.1a", "12.0a")
    ]
    found = missing_families(plans[0].arch, plans[0].units, plans[1].arch, plans[1].units)
    assert [(each.severity, "gemm.cu" in each.message) for each in found] == [
        ("warning", True)
    ] * lacking


def test_a_gate_that_is_a_call_is_pointed_to_whatever_its_name(project):
    define = "function(maybe)\nendfunction()"
    plan = project.plan(define, "maybe(machete FOR 12.0: 9.0a FILES csrc/gemm.cu)")
    assert plan.findings == ()
    assert plan.to_json()["skipped"] == [
        {"gate": "machete", "line": 10, "admits": ["9.0a"], "sources": ["csrc/gemm.cu"]}
    ]


def test_a_call_whose_source_is_not_compiled(project):
    plan = project.plan(
        gate("FP4_ARCHS", "10.0a;12.1a", macro="ENABLE_GEMM"),
        gate("GROUPED_ARCHS", "10.0a", "gemm.cu", "ENABLE_GEMM"),
    )
    message = only(plan, "undefined-function")
    assert "gemm is called by dispatch (csrc/bindings.cpp:4)" in message
    assert 'csrc/gemm.cu is not compiled into _C: the gate GROUPED_ARCHS "10.0a"' in message
    assert 'ENABLE_GEMM, defined under FP4_ARCHS "10.0a;12.1a" (CMakeLists.txt:8)' in message
    assert "undefined reference to `gemm(long)'" in project.compile().stdout


def test_a_definition_that_a_condition_removes(project):
    files = {"gemm.cu": '#include "ops.h"\n#ifdef USE_ROCM\nvoid gemm(int64_t rows) {}\n#endif\n'}
    assert "removes its definition" in only(project.plan(GEMM, files=files), "undefined-function")
    assert "undefined reference" in project.compile().stdout


def test_a_local_namesake_does_not_hide_a_missing_function(project):
    files = {"norm.cu": "namespace {\nvoid gemm(long rows) {}\n}\n"}
    only(project.plan("set(FLAGS -DENABLE_GEMM=1)", files=files), "undefined-function")


def test_names_that_are_no_calls(project):
    bindings = """#include "ops.h"
#include <cstdio>
extern "C" int getpid();
struct Op { void gemm(long) {} };
int dispatch(Op* op) { op->gemm(1); std::puts("gemm(1)"); /* gemm(1); */ return getpid(); }
"""
    assert project.plan(files={"bindings.cpp": bindings}).findings == ()
    assert project.compile().returncode == 0


def test_a_guard_that_admits_only_a_sibling(project):
    family = wrapped("__CUDA_ARCH__ >= 1200 && __CUDA_ARCH__ < 1300")
    assert project.plan(GEMM, files=family).findings == ()
    live = gemm_machine_code(project)

    message = only(project.plan(GEMM, files=wrapped("__CUDA_ARCH__ == 1200")), "guard-shuts-out")
    assert "enable_sm120 (csrc/gemm.cu:5) does nothing" in message
    assert "`__CUDA_ARCH__ == 1200`" in message
    assert len(gemm_machine_code(project)) < len(live)


def test_a_file_is_compiled_as_its_family_to_get_past_a_guard(project, tmp_path):
    def machine_code(condition):
        plan = project.plan(GEMM, files=wrapped(condition), native=True)
        unit = next(unit for unit in plan.units if unit.name == "csrc/gemm.cu")
        run(*without_outputs(unit.argv), "-o", tmp_path / "gemm.o")
        ((image,),) = (module.images for module in read_modules(tmp_path / "gemm.o"))
        with (tmp_path / "gemm.o").open("rb") as stream:
            (kernel,) = read_cubin(read_payload(stream, image)).kernels.values()
        return plan.ok, unit.code, str(image.arch), kernel.is_empty

    assert machine_code("__CUDA_ARCH__ == 1200") == (True, "sm_121a from PTX 12.0f", "12.1a", False)
    assert machine_code("__CUDA_ARCH_SPECIFIC__ == 1200") == (False, "sm_121a", "12.1a", True)


def test_a_part_of_a_library_is_planned_with_it(project):
    part = "add_library(part OBJECT csrc/gemm.cu)\ncompile_for(csrc/gemm.cu 8.0+PTX)"
    unused = "add_library(other OBJECT csrc/norm.cu)\nset(FLAGS -DENABLE_GEMM=1)"
    plan = project.plan(part, unused, "list(APPEND SOURCES $<TARGET_OBJECTS:part>)", native=True)
    assert "csrc/gemm.cu to sm_80 + PTX 8.0" in only(plan, "made-native", "info")
    assert {unit.target: unit.libraries for unit in plan.units} == {"part": ("_C",), "_C": ("_C",)}


def test_a_guard_that_traps(project):
    files = wrapped("__CUDA_ARCH__ == 1200", 'printf("sm120 only; sorry\\n"); asm("trap;");')
    assert " traps " in only(project.plan(GEMM, files=files), "guard-shuts-out")


def test_a_guard_for_another_generation_is_a_warning(project):
    plan = project.plan(GEMM, files=wrapped("__CUDA_ARCH__ == 900", "__trap();"))
    assert "never launches" in only(plan, "guard-shuts-out", "warning")


def test_a_file_whose_only_kernel_is_shut_out(project):
    files = {"norm.cu": "__global__ void f(int* x) {\n#if __CUDA_ARCH__ < 1000\n*x = 1;\n#endif\n}"}
    assert "No other kernel" in only(project.plan(files=files), "guard-shuts-out", "warning")


@pytest.mark.parametrize(
    "files",
    [
        wrapped("__CUDA_ARCH__ == 1200", kernel="Gemm"),
        wrapped("__CUDA_ARCH__ == 1200", otherwise="x[0] = x[0] + 1;"),
        wrapped("defined(__CUDA_ARCH_SPECIFIC__) && __CUDA_ARCH_FAMILY_SPECIFIC__ >= 1200"),
    ],
    ids=["unused", "fallback", "suffix"],
)
def test_guards_that_do_no_harm(project, files):
    assert project.plan(GEMM, files=files).findings == ()


def test_a_file_that_cannot_be_read_is_unchecked(project):
    plan = project.plan(files={"norm.cu": "#define HEADER <cfenv>\n#include HEADER\n"})
    assert "cfenv" in only(plan, "source-unread", "unchecked")


@pytest.mark.parametrize("header", ["<cutlass/new.h>", '"new.h"', '"../nowhere/new.h"'])
def test_a_missing_header(project, header):
    plan = project.plan(GEMM, files={"ops.h": f"{FILES['ops.h']}#include {header}\n"})
    message = only(plan, "missing-header")
    assert f"csrc/ops.h:4 includes {header[1:-1]}," in message
    assert "csrc/bindings.cpp, csrc/gemm.cu would not compile" in message
    assert "new.h: No such file" in project.compile().stdout


def test_a_header_in_a_folder_that_only_another_file_searches(project, tmp_path):
    (tmp_path / "theirs.h").touch()
    folder = f'set_property(SOURCE csrc/norm.cu PROPERTY INCLUDE_DIRECTORIES "{tmp_path}")'
    files = {name: f'#include "theirs.h"\n{FILES[name]}' for name in ("norm.cu", "gemm.cu")}
    message = only(project.plan(GEMM, folder, files=files), "missing-header")
    assert ("gemm.cu" in message, "norm.cu" in message) == (True, False)


@pytest.mark.parametrize(
    ("lists", "text"),
    [
        ("", "#ifdef USE_ROCM\n#include <hip/hip_runtime.h>\n#endif"),
        ("", "#include <cstdint>\n#ifndef INT64_MAX\n#include <fallback.h>\n#endif"),
        (
            "add_custom_command(OUTPUT made.h COMMAND touch made.h)\n"
            "list(APPEND SOURCES made.h)\ninclude_directories(${CMAKE_BINARY_DIR})",
            '#include "made.h"',
        ),
    ],
    ids=["other platform", "outside macro", "generated"],
)
def test_absent_headers_that_do_no_harm(project, lists, text):
    assert project.plan(lists, files={"norm.cu": f"{text}\n{FILES['norm.cu']}"}).findings == ()
    assert compiled_images(project) == [{"sass 12.1a"}]
