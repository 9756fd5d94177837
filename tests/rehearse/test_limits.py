"""The bounds on a rehearsal: its memory, its compilers, its secrets and its caches."""

import ctypes
import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from archwright.core import process
from archwright.core.machine import host_cpu
from archwright.core.scheduler import Scheduler, admit
from archwright.gpu.catalog import find_driver
from archwright.rehearse import Engine, find_hardware, virtual_gpu, watchdog
from archwright.rehearse.caches import kernel_caches
from archwright.rehearse.compiling.builder import CompilerError, ModuleBuilder
from archwright.rehearse.compiling.costs import compile_cost
from archwright.rehearse.masking import Masker
from archwright.rehearse.processes import started_in
from archwright.rehearse.variables import user_variables
from archwright.rehearse.verdict import judge

ENGINE = Engine(Path(sys.prefix), "0", host_cpu(), "tests")
GROW = "import time; held = b'x' * (300 << 20); time.sleep(60)"
WANT = (
    "from _archwright_probe.rehearse.probes.compilers import ModuleWanted, report;"
    "print(report(ModuleWanted({!r})))"
)


def watched(script, patience=60, **options):
    with virtual_gpu(ENGINE, find_hardware("gb10"), find_driver(580), **options) as gpu:
        variables = process.listed_environment(**gpu.variables, TMPDIR=str(gpu.folder))
        with watchdog.Watchdog(gpu, patience).watching():
            ended = process.run([sys.executable, "-c", script], env=variables, check=False)
    assert not started_in(gpu.compilers_folder)
    return gpu, ended


def module_in(folder, sources, compiler="g++"):
    folder.mkdir(exist_ok=True)
    for name, text in sources.items():
        (folder / f"{name}.cc").write_text(text)
    (folder / "build.ninja").write_text(
        f"rule compile\n command = {compiler} -MMD -MF $out.d -fPIC -c $in -o $out\n"
        "rule link\n command = g++ -shared $in -o $out\n"
        + "".join(f"build {name}.o: compile {name}.cc\n" for name in sources)
        + f"build {folder.name}.so: link {' '.join(f'{name}.o' for name in sources)}\n"
    )
    return folder / "build.ninja"


def test_an_engine_is_stopped_at_its_limit_whichever_process_grows(monkeypatch):
    monkeypatch.setattr(watchdog, "ENGINE_BYTES", 200 << 20)
    child = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {GROW!r}])"
    gpu, ended = watched(child)
    judged = judge(gpu.trace, gpu.events)
    assert (ended.returncode, judged.verdict) == (-9, "unknown")
    assert "of real memory, its limit" in judged.error


def test_the_budget_holds_for_the_engine_and_its_compilers_together(tmp_path):
    compiler = tmp_path / "greedy"
    compiler.write_text(f"#!{sys.executable}\nimport sys\nif sys.argv[2:]: exec({GROW!r})\n")
    compiler.chmod(0o755)
    ninja = module_in(tmp_path / "module", {"a": ""}, compiler)
    gpu, _ = watched(WANT.format(str(ninja)), scheduler=Scheduler(memory=250 << 20))
    assert "with its compilers, since only" in gpu.trace.shortfall


def test_output_alone_does_not_show_that_an_engine_is_alive():
    gpu, _ = watched("import time\nwhile True: print('waiting'); time.sleep(0.05)", patience=0.5)
    assert gpu.trace.shortfall == "the engine hung for 0.5 s"


@pytest.mark.usefixtures("empty_cache")
def test_an_interrupted_module_keeps_its_objects(tmp_path):
    def build(scheduler, **sources):
        builder = ModuleBuilder(ENGINE, tmp_path, lambda: scheduler, process.listed_environment())
        return builder.build(module_in(tmp_path / "resumed", sources))

    in_order = Scheduler(jobs=1)
    in_order.map = lambda run, names: [run(name) for name in names]
    with pytest.raises(CompilerError, match="b failed"):
        build(in_order, a="int a;", b="broken")
    (tmp_path / "resumed/a.o").unlink()
    again = Scheduler()
    assert hasattr(ctypes.CDLL(build(again, a="int a;", b="int b;")), "a")
    assert list(again.measured) == ["b"]


@pytest.mark.usefixtures("empty_cache")
def test_objects_serve_another_workspace_only_where_its_sources_are_the_same(tmp_path):
    def compiled(name, text):
        (workspace := tmp_path / name).mkdir()
        ninja = module_in(workspace / "module", {"a": '#include "../a.h"'})
        ninja.write_text(ninja.read_text().replace(" a.cc", f" {ninja.parent}/a.cc"))
        (workspace / "a.h").write_text(text)
        scheduler = Scheduler()
        ModuleBuilder(ENGINE, workspace, lambda: scheduler, process.listed_environment()).build(
            ninja
        )
        return list(scheduler.measured)

    assert [compiled("x", "int a;"), compiled("y", "int a;")] == [["a"], []]
    assert compiled("z", "int b;") == ["a"]


def test_the_largest_moe_files_do_not_share_a_small_machine():
    def started(family):
        cost = compile_cost(f"/cache/fused_moe/cutlass_instantiations/120/{family}/0.generated.cu")
        return len(admit([cost] * 4, [], jobs=4, memory=20 * 10**9))

    assert started("gemm_grouped/120") == 1
    assert started("gemm_grouped/80") == 2
    assert started("gemm/90") == 4


def test_secrets_are_masked_wherever_the_engine_prints_them():
    extra = json.dumps({"url": "x", "password": "third-one", "api_key": ["fourth", "fifth"]})
    arguments = ["--api-key", "first-one", "second", "--hf-token=sixth", "--extra", extra]
    masked = Masker([*arguments, "--max-num-batched-tokens", "4096"])
    text = masked("first-one second third-one fourth fifth sixth 4096") + " ".join(masked.arguments)
    assert not [
        word for word in ("first", "second", "third", "fourth", "ifth", "sixth") if word in text
    ]
    assert masked.arguments[-2:] == ("--max-num-batched-tokens", "4096")
    assert masked("4096") == "4096"


def test_the_engine_sees_no_secret_variable(monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "abc")
    monkeypatch.setenv("VLLM_USE_DEEP_GEMM", "1")
    seen = user_variables({"HF_TOKEN": "abc", "VLLM_USE_DEEP_GEMM": "0"})
    assert seen["VLLM_USE_DEEP_GEMM"] == "0"
    assert "abc" not in seen.values()


@pytest.mark.parametrize(
    "name", ["FLASHINFER_JIT_DEBUG", "TRITON_DEBUG", "DG_JIT_DEBUG", "NVCC_APPEND_FLAGS", "CXX"]
)
@pytest.mark.usefixtures("empty_cache")
def test_code_from_a_users_compiler_variables_is_kept_apart(name):
    gb10 = find_hardware("gb10")
    usual, other = kernel_caches(ENGINE, gb10, {}), kernel_caches(ENGINE, gb10, {name: "1"})
    assert kernel_caches(ENGINE, gb10, {"VLLM_USE_DEEP_GEMM": "0"}) == usual
    assert not set(usual.variables.values()) & set(other.variables.values())
    (entry := other.triton / "hash").mkdir()
    for file in ("k.cubin", "k.autotune.json"):
        (entry / file).touch()
    assert other.files_in([entry]) == {}
    assert list(replace(other, ordinary=True).files_in([entry])) == [
        "TRITON_CACHE_DIR/hash/k.cubin"
    ]
