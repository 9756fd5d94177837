"""The whole pipeline, with the locked toolchain."""

import json
import os
import re
import signal
import subprocess
import sys
import uuid
import zipfile

import pytest

from archwright.binary.elf import read_elf
from archwright.binary.fatbin import read_modules
from archwright.binary.wheel import Wheel
from archwright.binary.wheel_writer import FromWheel, write_wheel
from archwright.core.files import sha256_file
from archwright.core.machine import host_cpu
from archwright.recipe.manifest import require_manifest
from archwright.store import cache
from support.sources import canary_fork, commit

pytestmark = pytest.mark.toolchain
LIBRARY = "archwright_canary/_C.abi3.so"
BUILD = ["build", "--engine", "canary", "--arch", "12.1a"]


def extracted(wheel, folder):
    with zipfile.ZipFile(wheel) as archive:
        archive.extract(LIBRARY, folder)
    return folder / LIBRARY


def test_the_spark_wheel_is_native_portable_and_names_no_folder(canary_wheel, tmp_path):
    wheel = canary_wheel("12.1a")
    assert (
        wheel.name == "archwright_canary-1.0+cu130.sm121a.2-cp311-abi3-manylinux_2_28_aarch64.whl"
    )
    library = extracted(wheel, tmp_path)
    images = [[(i.kind, i.arch.sm) for i in module.images] for module in read_modules(library)]
    assert images == [[("sass", "sm_121a")]] * 2
    assert (read_elf(library).cpu, bool(read_elf(library).rpath)) == ("aarch64", False)
    assert os.fsencode(cache.cache_root()) not in library.read_bytes()
    manifest = require_manifest(wheel)
    assert manifest.binaries[LIBRARY].sha256 == sha256_file(library)
    assert manifest.lock_digest == manifest.lock.digest


def test_the_gate_keeps_fp4_from_other_gpus(canary_wheel, tmp_path):
    modules = read_modules(extracted(canary_wheel("9.0a", host_cpu()), tmp_path))
    assert [image.arch.sm for module in modules for image in module.images] == ["sm_90a"]


def test_a_cold_build_elsewhere_has_the_same_bytes(canary_wheel, tmp_path):
    wheel = canary_wheel("12.1a")
    elsewhere = tmp_path / "another-caché"
    elsewhere.mkdir()
    for area in ("downloads", "unpacked", "conda"):
        (elsewhere / area).symlink_to(cache.area(area))
    command = [sys.executable, "-m", "archwright", *BUILD, "--offline", "-j1", "--json"]
    env = os.environ | {"ARCHWRIGHT_CACHE": str(elsewhere), "TZ": "Asia/Tokyo", "CXXFLAGS": "-O0"}
    done = subprocess.run(command, cwd=tmp_path, env=env, umask=0o077, stdout=subprocess.PIPE)
    result = json.loads(done.stdout)
    assert (result["jobs"], result["sha256"]) == (3, sha256_file(wheel))
    again = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert "nothing has changed" in again.stderr


def test_verify_rebuilds_cold_and_names_what_differs(canary_wheel, tmp_path, archwright):
    wheel = canary_wheel("12.1a")
    library = extracted(wheel, tmp_path)
    data = bytearray(library.read_bytes())
    data[read_elf(library).section(".text").offset] ^= 1
    with Wheel(wheel) as opened:
        members = {n: FromWheel(opened, n) for n in opened.members if not n.endswith("/RECORD")}
        altered = write_wheel(tmp_path / wheel.name, members | {LIBRARY: bytes(data)})
    outcome = archwright("verify", altered, "--json")
    assert (outcome.status, outcome.json["rebuilt_sha256"]) == (1, sha256_file(wheel))
    assert (LIBRARY, ".text") in [(d["file"], d["section"]) for d in outcome.json["differences"]]
    assert "Compiling 3 files (0 cached)" in outcome.stderr


def test_a_fork_recompiles_only_what_it_changed(canary_wheel, tmp_path, archwright):
    canary_wheel("12.1a")
    fork = canary_fork(tmp_path / "fork")
    build = [*BUILD, "--source", fork, "--out", tmp_path / "out", "--json"]
    commit(fork, {"csrc/scale.cu": f"// {uuid.uuid4()}\n"})
    assert archwright(*build).json["jobs"] == 1
    commit(fork, {"archwright_canary/__init__.py": "MINE = 1\n"})
    outcome = archwright(*build)
    assert (outcome.json["jobs"], "Configuring" in outcome.stderr) == (0, False)
    with zipfile.ZipFile(outcome.json["wheel"]) as wheel:
        assert wheel.read("archwright_canary/__init__.py").endswith(b"MINE = 1\n")


def test_a_gate_of_an_unknown_form_still_gives_a_native_wheel(tmp_path, archwright):
    fork = canary_fork(tmp_path / "fork")
    lists = (fork / "CMakeLists.txt").read_text()
    lists = re.sub(r"string\(APPEND CMAKE_CUDA_FLAGS.*", "", lists)
    lists = lists.replace(
        "set(sources csrc/bindings.cpp csrc/scale.cu)", "set(sources csrc/bindings.cpp)"
    )
    (fork / "CMakeLists.txt").write_text(lists)
    table = '{"csrc/scale.cu": {"floor": 80}}'
    gates = """
        file(READ kernels.json table)
        string(JSON file MEMBER "${table}" 0)
        string(JSON floor GET "${table}" "${file}" floor)
        add_library(portable OBJECT ${file})
        set_target_properties(portable PROPERTIES POSITION_INDEPENDENT_CODE ON)
        target_compile_options(portable PRIVATE --gpu-architecture=compute_${floor})
        target_compile_definitions(portable PRIVATE $<TARGET_PROPERTY:_C,COMPILE_DEFINITIONS>)
        target_link_libraries(portable PRIVATE torch)
        target_link_libraries(_C PRIVATE portable)
        set_property(SOURCE csrc/fp4.cu PROPERTY COMPILE_OPTIONS
          "--generate-code=arch=compute_120a,code=[sm_120a]")
    """
    commit(fork, {"CMakeLists.txt": gates, "kernels.json": table})
    outcome = archwright(*BUILD, "--source", fork, "--out", tmp_path, "--json")
    assert outcome.status == 0, outcome.stderr
    wheel = tmp_path / outcome.json["wheel"]
    modules = read_modules(extracted(wheel, tmp_path))
    images = [[(image.kind, image.arch.sm) for image in module.images] for module in modules]
    assert images == [[("sass", "sm_121a")]] * 2
    assert require_manifest(wheel).made_native == ("csrc/fp4.cu", "csrc/scale.cu")
    assert "to PTX 8.0 or sm_120a" in outcome.stderr
    wheel.unlink()
    again = archwright(*BUILD, "--source", fork, "--out", tmp_path, "--json")
    assert ("Configuring" in again.stderr, "to PTX 8.0 or sm_120a" in again.stderr) == (False, True)


def test_a_first_patch_to_python_runs_no_cmake(canary_wheel, tmp_path, archwright):
    canary_wheel("12.1a")
    patch = tmp_path / "new.patch"
    patch.write_text("--- /dev/null\n+++ b/archwright_canary/new.py\n@@ -0,0 +1 @@\n+NEW = 1\n")
    outcome = archwright(*BUILD, "--patch", patch, "--out", tmp_path, "--json")
    assert (outcome.status, "Configuring" in outcome.stderr) == (0, False)


def test_a_compiler_error_is_shown_and_leaves_no_wheel(tmp_path, archwright):
    fork = canary_fork(tmp_path / "fork")
    commit(fork, {"csrc/scale.cu": "int broken = never_declared;\n"})
    outcome = archwright(*BUILD, "--source", fork, "--out", tmp_path / "out", "--json")
    assert outcome.status == 1
    assert "csrc/scale.cu does not compile" in outcome.json["error"]
    assert '"never_declared" is undefined' in outcome.json["error"]
    assert not list((tmp_path / "out").glob("*.whl"))


def test_an_interrupted_build_resumes_even_beside_another(tmp_path):
    fork = canary_fork(tmp_path / "fork")
    commit(fork, {"csrc/kernels.h": f"// {uuid.uuid4()}\n"})
    command = [sys.executable, "-m", "archwright", *BUILD, "--source", fork, "-j1", "--json"]
    pipes = {"cwd": tmp_path, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as first:
        next(line for line in first.stderr if "[2/3" in line)
        first.send_signal(signal.SIGTERM)
        assert first.wait() == 130
    assert not list((tmp_path / "wheels").glob("*.whl*"))
    both = [subprocess.Popen(command, **pipes) for _ in range(2)]
    results = [json.loads(each.communicate()[0]) for each in both]
    assert results[0]["sha256"] == results[1]["sha256"]
    assert sum(result["jobs"] for result in results) < 3


def test_an_external_is_built_from_its_pinned_and_patched_source(tmp_path, archwright):
    fork = canary_fork(tmp_path / "fork")
    install = (
        'install(FILES "$ENV{EXTRA_DIR}/extra.py" DESTINATION archwright_canary COMPONENT extra)'
    )
    commit(
        fork,
        {
            "CMakeLists.txt": "include(extra.cmake)\n",
            "extra.cmake": f"add_custom_target(extra)\n{install}\n",
        },
    )
    pinned = commit(tmp_path / "extra", {"extra.py": "A = 1\n"})
    commit(tmp_path / "extra", {"extra.py": "B = 2\n"})
    (tmp_path / "p.patch").write_text(
        "--- a/extra.py\n+++ b/extra.py\n@@ -1 +1 @@\n-A = 1\n+A = 3\n"
    )
    (tmp_path / "mine.toml").write_text(
        'extends = "canary/12.1a"\n[externals.extra]\nmode = "source"\ncmake = "extra.cmake"\n'
        'variable = "EXTRA_DIR"\ntargets = ["extra"]\npatches = ["p.patch"]\n'
        f'source = "git+file://{tmp_path}/extra@{pinned}"\n'
    )
    options = ["--recipe", tmp_path / "mine.toml", "--source", fork, "--out", tmp_path, "--json"]
    wheel = tmp_path / archwright("build", *options).json["wheel"]
    with zipfile.ZipFile(wheel) as archive:
        assert archive.read("archwright_canary/extra.py") == b"A = 3\n"
    manifest = require_manifest(wheel)
    assert manifest.lock.custom.externals["extra"].commit == pinned
    assert os.fsencode(tmp_path) not in manifest.to_bytes()
