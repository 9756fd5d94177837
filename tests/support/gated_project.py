"""A tiny CMake project, gated like the engine, that is really configured and compiled."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

from archwright.core.scheduler import Cost, Scheduler
from archwright.gpu.arch import parse_arch
from archwright.plan import plan_project
from archwright.plan.commands import read_units
from archwright.plan.native import native_units
from archwright.plan.project import ConfiguredProject
from programs import need
from support.cuda import cuda_home, cuda_tool, run

HELPERS = r"""
# Each target that the list names; else the list's plain, family or PTX entry that runs on it.
function(cuda_archs_admitted OUT LISTED TARGETS)
  set(found)
  string(REGEX MATCH "^[0-9]+" major "${TARGETS}")
  foreach(arch ${LISTED})
    if(arch STREQUAL TARGETS)
      set(found ${arch})
      break()
    elseif(arch MATCHES "^${major}\\.0f?$|PTX")
      set(found ${arch})
    endif()
  endforeach()
  set(${OUT} ${found} PARENT_SCOPE)
endfunction()

function(compile_for SOURCE ARCH)
  string(REGEX REPLACE "\\.|\\+PTX" "" sm "${ARCH}")
  set(flags -gencode arch=compute_${sm},code=sm_${sm})
  if(ARCH MATCHES PTX)
    list(APPEND flags -gencode arch=compute_${sm},code=compute_${sm})
  endif()
  set_property(SOURCE ${SOURCE} PROPERTY COMPILE_OPTIONS ${flags})
endfunction()
"""

LISTS = """cmake_minimum_required(VERSION 3.25)
project(tiny LANGUAGES CXX CUDA)
include(helpers.cmake)
set(CUDA_SUPPORTED_ARCHS "{supported}")
cuda_archs_admitted(CUDA_ARCHS "${{CUDA_SUPPORTED_ARCHS}}" "{arch}")
set(SOURCES csrc/bindings.cpp csrc/norm.cu)
compile_for(csrc/norm.cu "${{CUDA_ARCHS}}")
{gates}
add_library(_C SHARED ${{SOURCES}})
target_include_directories(_C PRIVATE csrc)
target_compile_options(_C PRIVATE ${{FLAGS}})
"""

FILES = {
    "norm.cu": "__global__ void norm(float* x) { x[0] *= 2; }\n",
    "ops.h": "#pragma once\n#include <cstdint>\nvoid gemm(int64_t rows);\n",
    "gemm.cu": """#include "ops.h"
__global__ void gemm_kernel(float* x) { x[0] += 1; }
void gemm(int64_t rows) { gemm_kernel<<<rows, 1>>>(nullptr); }
""",
    "bindings.cpp": """#include "ops.h"
void dispatch(int64_t rows) {
#if defined ENABLE_GEMM && ENABLE_GEMM
  gemm(rows);
#endif
}
""",
}


def gate(variable, admits, source=None, macro=None):
    lines = [f'cuda_archs_admitted({variable} "{admits}" "${{CUDA_ARCHS}}")', f"if({variable})"]
    if source:
        lines += [f'  list(APPEND SOURCES "csrc/{source}")']
        lines += [f'  compile_for("csrc/{source}" "${{{variable}}}")']
    if macro:
        lines += [f'  list(APPEND FLAGS "-D{macro}=1")']
    return "\n".join([*lines, "endif()"])


class GatedProject:
    """One folder serves many variants, so that CMake examines the compilers once."""

    def __init__(self, folder):
        self.source, self.build = folder / "a source", folder / "build"

    def plan(self, *gates, arch="12.1a", supported="9.0a;12.0;12.1a", files=None, native=False):
        need("g++")
        shutil.rmtree(self.source, ignore_errors=True)
        for name, text in (FILES | (files or {})).items():
            path = self.source / "csrc" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        (self.source / "helpers.cmake").write_text(HELPERS)
        lists = LISTS.format(arch=arch, supported=supported, gates="\n".join(gates))
        (self.source / "CMakeLists.txt").write_text(lists)
        trace = self.build.with_name("trace.json")
        run(
            *("cmake", "-GNinja", "-S", self.source, "-B", self.build),
            *("--trace-expand", "--trace-format=json-v1", f"--trace-redirect={trace}"),
            f"-DCMAKE_CUDA_COMPILER={cuda_tool('nvcc')}",
            f"-DCMAKE_CUDA_FLAGS=-L{cuda_home() / 'lib'}",
            "-DCMAKE_CUDA_ARCHITECTURES=OFF",
            "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON",
            "-DCMAKE_SHARED_LINKER_FLAGS=-Wl,-z,defs",
        )
        costs = {f"csrc/{name}": Cost(10, 10**9) for name in FILES}
        units = list(read_units(self.source, self.build, ["_C"], shutil.which("ninja"), costs))
        project = ConfiguredProject(
            parse_arch(arch), (13, 0), self.source, self.build, trace, units, Path("g++")
        )
        if native:
            project = replace(project, units=native_units(project))
        return plan_project(project, Scheduler(2, 8 * 10**9))

    def compile(self):
        """Build what was last planned; an undefined symbol fails the link."""
        argv = ["cmake", "--build", self.build, "-j1"]
        return subprocess.run(argv, capture_output=True, text=True, check=False)

    @property
    def library(self):
        return self.build / "lib_C.so"
