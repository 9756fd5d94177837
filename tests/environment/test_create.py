import csv
import ctypes
import json
import subprocess

import pytest

from archwright.binary.elf import read_elf
from archwright.core.errors import InputError
from archwright.core.machine import CPUS, host_cpu
from archwright.environment.create import STAGES, make_runtime
from archwright.environment.driver_stub import write_driver_stub
from archwright.environment.emulation import Emulator
from archwright.environment.emulator_download import downloaded_c_library
from archwright.environment.hook.limits import job_limit


def contents(folder):
    return {
        str(path.relative_to(folder)): bytes(path.readlink())
        if path.is_symlink()
        else path.read_bytes()
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file()
    }


def started(runtime, **env):
    output = subprocess.run([runtime.bin / "vllm"], env=env, capture_output=True, check=True).stdout
    return json.loads(output)["env"]


def test_stages_are_disjoint_and_name_only_the_final_path(wheel, locked_set, tmp_path):
    final = tmp_path.parent / "final"
    whole = contents(make_runtime(wheel, tmp_path / "whole", final_folder=final).folder)
    parts = [
        contents(make_runtime(wheel, tmp_path / stage, final_folder=final, stages=[stage]).folder)
        for stage in STAGES
    ]
    assert sum(map(len, parts)) == len(whole)
    assert {name: data for part in parts for name, data in part.items()} == whole
    for place in (tmp_path, locked_set.downloads):
        assert [name for name, data in whole.items() if bytes(place) in data] == []
    assert whole["bin/vllm"].startswith(f"#!{final}/bin/python\n".encode())
    assert whole["bin/activate"] == f"VIRTUAL_ENV={final}\n".encode()


def test_records_name_the_files_where_they_are(runtime):
    for record in runtime.site.glob("*.dist-info/RECORD"):
        for name, *_ in csv.reader(record.read_text().splitlines()):
            assert (runtime.site / name).is_file(), name
    assert (runtime.folder / "share/man/ninja.1").read_text() == "manual"
    assert not (runtime.site / "bin").exists()
    assert (runtime.site / "clash.py").read_text() == "2"


def test_unactivated_vllm_gets_its_own_tools_whatever_the_system_says(runtime):
    system = {"CUDA_HOME": "/opt/cuda", "CC": "clang", "PATH": "/opt/cuda/bin:/usr/bin"}
    env = started(runtime, **system)
    assert env["CUDA_HOME"] == str(runtime.cuda_home)
    assert env["CC"] == str(runtime.compiler / "gcc")
    assert env["PATH"].split(":")[:2] == [str(runtime.bin), str(runtime.cuda_home / "bin")]
    assert env["VLLM_HAS_FLASHINFER_CUBIN"] == "1"
    assert int(env["MAX_JOBS"]) >= 1
    assert (runtime.cuda_home / "lib64/libcudart.so").read_text() == "cudart"

    env = started(runtime, **system, ARCHWRIGHT_KEEP=" cc ,PATH", MAX_JOBS="99")
    assert (env["CC"], env["PATH"], env["MAX_JOBS"]) == ("clang", system["PATH"], "99")
    assert env["CUDA_HOME"] == str(runtime.cuda_home)


@pytest.mark.parametrize(
    ("gigabytes", "share", "cores", "jobs"), [(121, 0.2, 20, 2), (16, 0.2, 8, 1), (512, 0.5, 8, 8)]
)
def test_job_limit(gigabytes, share, cores, jobs):
    assert job_limit(gigabytes << 30, share, cores) == jobs


def test_every_function_of_the_stub_says_that_it_is_one(tmp_path):
    names = [f"cuFunction{number}" for number in range(300)]
    write_driver_stub(tmp_path, host_cpu(), names)
    library = ctypes.CDLL(str(tmp_path / "libcuda.so.1"))
    assert {getattr(library, name)() for name in names} == {34}
    assert not hasattr(library, "cuOther")


def test_a_foreign_loader_maps_the_foreign_stub(tmp_path):
    cpu = next(cpu for cpu in CPUS if cpu != host_cpu())
    write_driver_stub(tmp_path, cpu, ["cuInit"])
    elf = read_elf(tmp_path / "libcuda.so")
    assert (elf.cpu, elf.soname, elf.defined[0].name) == (cpu, "libcuda.so.1", "cuInit")
    words = Emulator(cpu).argv([])
    libraries = f"{words[words.index('-L') + 1]}/lib"
    loader = {"aarch64": "ld-linux-aarch64.so.1", "x86_64": "ld-linux-x86-64.so.2"}[cpu]
    listed = Emulator(cpu).run(
        [f"{libraries}/{loader}", "--preload", "libcuda.so.1", "--list", f"{libraries}/libm.so.6"],
        env={"LD_LIBRARY_PATH": str(tmp_path)},
    )
    assert f"libcuda.so.1 => {tmp_path}/libcuda.so.1" in listed.output


@pytest.mark.toolchain
@pytest.mark.skipif(host_cpu() != "x86_64", reason="only an x86_64 machine downloads its emulator")
def test_the_downloaded_qemu_runs_the_downloaded_c_library(monkeypatch):
    root = downloaded_c_library()
    monkeypatch.setattr("shutil.which", lambda _: None)
    assert "version 2.39" in Emulator("aarch64", root).run([root / "lib/libc.so.6"]).output


@pytest.mark.toolchain
@pytest.mark.skipif(host_cpu() != "x86_64", reason="only an x86_64 machine downloads its emulator")
@pytest.mark.parametrize("downloaded", [False, True])
def test_an_emulated_program_finds_the_libraries_that_nvcc_needs(downloaded):
    emulator = Emulator("aarch64", downloaded_c_library() if downloaded else None)
    emulator.check_for_compilers()
    libraries = f"{emulator.argv([])[-1]}/lib"
    command = [f"{libraries}/ld-linux-aarch64.so.1", "--list", f"{libraries}/libstdc++.so.6"]
    assert "libgcc_s.so.1 => /" in emulator.run(command).output


def test_a_root_in_which_nvcc_cannot_start_is_refused(tmp_path):
    cpu = next(cpu for cpu in CPUS if cpu != host_cpu())
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libc.so.6").touch()
    with pytest.raises(InputError, match=r"needs libgcc_s\.so\.1"):
        Emulator(cpu, tmp_path).check_for_compilers()
