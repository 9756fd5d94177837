import subprocess

from archwright.core.files import sha256_file
from archwright.core.machine import host_cpu
from archwright.environment.driver_stub import write_driver_stub
from archwright.environment.install import install
from archwright.environment.load_check import probe_runtime
from archwright.store import evidence


def library(folder, name, source):
    """Linked to the driver, and for lazy binding, so that only RTLD_NOW finds what is missing."""
    stubs, path = folder / f"{name}-stubs", folder / f"{name}.abi3.so"
    write_driver_stub(stubs, host_cpu(), ["cuInit"])
    flags = ["-shared", "-fPIC", "-Wl,-z,lazy", f"-L{stubs}", "-lcuda"]
    subprocess.run(["gcc", "-xc", "-", "-o", path, *flags], input=source.encode(), check=True)
    return {f"vllm/{path.name}": path}


def test_pip_installs_a_sound_wheel_and_all_that_it_needs(archwright, locked_set, tmp_path):
    files = library(tmp_path, "_C", "int cuInit(int); int f(void) { return cuInit(0); }")
    wheel = locked_set.wheel(tmp_path, files, project={"extensions": ("vllm._C",)})
    outcome = archwright("load", wheel, "--unpack-all", "--json")
    assert outcome.status == 0, outcome.stdout
    names = ["pip install", "import torch", "import vllm", "load vllm._C", "operators _C"]
    assert [step["name"] for step in outcome.json["steps"]] == names
    assert [(p.stage, p.ok) for p in evidence.proofs_of(sha256_file(wheel))] == [("emulated", True)]


def test_a_requirement_outside_the_lock_fails(archwright, locked_set, tmp_path):
    wheel = locked_set.wheel(tmp_path, requires=["torch>=3"])
    outcome = archwright("load", wheel, "--json")
    assert outcome.status == 1
    assert [finding["code"] for finding in outcome.json["findings"]] == ["install-failed"]
    assert [proof.ok for proof in evidence.proofs_of(sha256_file(wheel))] == [False]


def test_each_fault_is_named(locked_set, tmp_path):
    files = {
        **library(tmp_path, "_C", "int moe_sm100(void); int f(void) { return moe_sm100(); }"),
        **library(tmp_path, "_new", "int cuLater(void); int f(void) { return cuLater(); }"),
    }
    project = {
        "extensions": ("vllm._C", "vllm._new", "vllm._gone"),
        "operators": {"_C": ("rms_norm", "declared"), "_moe_C": ("topk",)},
    }
    wheel = locked_set.wheel(tmp_path, files, project=project)
    messages = [f.message for f in probe_runtime(install(wheel, tmp_path / "env").runtime).findings]
    causes = [
        "undefined symbol: moe_sm100",
        "undefined symbol: cuLater",
        "there is no extension",
        "without a kernel: _C::declared",
        "not registered: _moe_C::topk",
    ]
    assert all(cause in text for cause, text in zip(causes, messages, strict=True)), messages


def test_a_crash_names_its_step(locked_set, tmp_path):
    source = "#include <unistd.h>\n__attribute__((constructor)) void f(void) { _exit(0); }"
    files = library(tmp_path, "_C", source)
    wheel = locked_set.wheel(tmp_path, files, project={"extensions": ("vllm._C",)})
    report = probe_runtime(install(wheel, tmp_path / "env").runtime)
    assert [finding.message for finding in report.findings] == ["load vllm._C: did not finish"]
