import json
import shutil
import zipfile
from pathlib import Path

import pytest

from archwright.binary.cubin import read_cubin
from archwright.binary.wheel import Wheel
from archwright.builder import new_release
from archwright.core.files import sha256_file
from archwright.core.machine import host_cpu
from archwright.core.resources import data_folder
from archwright.environment.layout import locked
from archwright.recipe import catalog
from archwright.recipe.loading import RecipeFile
from archwright.recipe.manifest import read_manifest
from archwright.recipe.patch import patch_from
from support.auditing import KERNELS
from support.cuda import (
    Kernels,
    cuda_home,
    cuda_library,
    cuda_tool,
    host_library,
    relocatable_library,
)
from support.loopback import forget_settings, serving
from support.retargeting import FOREIGN, MIXED, PTX_ONLY, ROOMY, cubins, listed_by_cuobjdump
from support.wheels import HOST_PLATFORM, make_wheel

FA2 = "vllm/vllm_flash_attn/_vllm_fa2_C.abi3.so"
FA3 = "vllm/vllm_flash_attn/_vllm_fa3_C.abi3.so"
CORE = "vllm/_C_stable_libtorch.abi3.so"


@pytest.fixture
def retarget(archwright, empty_cache, tmp_path):
    def call(target, *options, toolkit=True):
        chosen = ["--gpu", "GB10", "--cpu", host_cpu(), "--out", tmp_path / "out"]
        chosen += ["--toolkit", cuda_home()] if toolkit else []
        return archwright("retarget", target, *chosen, *options)

    return call


@pytest.fixture
def demo(tmp_path):
    files = {
        "demo/k.so": cuda_library(tmp_path / "k.so", PTX_ONLY, MIXED, FOREIGN),
        "demo/plain.so": host_library(tmp_path / "plain.so"),
        "demo/__init__.py": "",
        "demo-1.0+cu130.data/scripts/demo": "#!python\n",
    }
    return make_wheel(tmp_path, files, version="1.0+cu130", requires=["numpy"])


def test_a_second_download_gives_a_wheel_with_a_valid_name(retarget, demo):
    outcome = retarget(demo.rename(demo.with_stem(f"{demo.stem} (1)")), "--json")
    assert outcome.json["wheel"].endswith(f"retarget-cp38-abi3-{HOST_PLATFORM}.whl")


def test_relocatable_code_is_left_for_the_driver_and_reported(retarget, tmp_path):
    files = {"demo/k.so": cuda_library(tmp_path / "k.so", MIXED)}
    wheel = make_wheel(tmp_path, {**files, "demo/rdc.so": relocatable_library(tmp_path)})
    result = retarget(wheel, "--json").json
    assert (result["modules"]["jit"], result["findings"][0]["code"]) == (1, "not-native")


def test_a_wheel_becomes_native_under_its_own_version(retarget, demo, tmp_path):
    before = demo.read_bytes()
    outcome = retarget(demo, "--json")
    assert outcome.status == 0, outcome.stderr
    result, stem = outcome.json, "demo-1.0+cu130.sm121a.retarget"
    assert result["retargeted"] == {"native": 1, "assembled": 1, "pruned": 0, "foreign": 1}
    assert (result["modules"]["native"], result["modules"]["jit"]) == (2, 0)
    assert "absent-unjudged" in [finding["code"] for finding in result["findings"]]
    path = tmp_path / "out" / f"{stem}-cp38-abi3-{HOST_PLATFORM}.whl"
    assert (result["wheel"], result["sha256"]) == (str(path), sha256_file(path))
    with Wheel(path) as wheel:
        assert (wheel.version, wheel.metadata["Requires-Dist"]) == (result["version"], "numpy")
        assert f"{stem}.data/scripts/demo" in wheel.members
        assert wheel.is_executable("demo/k.so")
        library = wheel.extract("demo/k.so", tmp_path / "new.so")
    assert listed_by_cuobjdump(library) == ["sm_121a.cubin", "sm_120.cubin"]
    manifest = read_manifest(path)
    assert {name: (each.origin, each.sha256) for name, each in manifest.binaries.items()} == {
        "demo/k.so": ("retargeted", sha256_file(library)),
        "demo/plain.so": ("reused", sha256_file(tmp_path / "plain.so")),
    }
    assert (manifest.official.sha256, manifest.lock) == (sha256_file(demo), None)
    assert demo.read_bytes() == before

    again = retarget(demo)
    assert "1 assembled (1 from the cache)" in again.stdout
    assert result["sha256"] in again.stdout
    assert "no PTX left" in retarget(path).stderr


def test_a_requirement_and_its_toolkit_come_from_the_index(retarget, demo, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "nvcc.zip", "w") as nvcc:
        for name in ("ptxas", "fatbinary"):
            nvcc.writestr(f"nvidia/cu13/bin/{name}", f'#!/bin/sh\nexec "{cuda_tool(name)}" "$@"\n')
    forget_settings(monkeypatch, tmp_path)
    with serving() as index:
        monkeypatch.setenv("ARCHWRIGHT_INDEX", f"{index.url}/simple")
        index.add(demo.name, demo.read_bytes())
        for version in ("13.0.88", "13.2.78"):
            name = f"nvidia_cuda_nvcc-{version}-py3-none-any.whl"
            index.add(name, (tmp_path / "nvcc.zip").read_bytes())
        outcome = retarget("demo==1.0", "--json", toolkit=False)
    assert outcome.status == 0, outcome.stderr
    assert [pin.version for pin in read_manifest(Path(outcome.json["wheel"])).assemblers] == [
        "13.0.88"
    ]


@pytest.fixture
def pinned(tmp_path, monkeypatch):
    """Makes a small vLLM wheel, and a copy of the recipes that pins it as the official one."""

    def make(libraries, sources=()):
        files = {
            name: cuda_library(tmp_path / name, *modules) for name, modules in libraries.items()
        }
        wheel = make_wheel(tmp_path, files | dict(sources), name="vllm", version="0.35.0")
        shutil.copytree(data_folder("recipes") / "0.35.0", tmp_path / "recipes/0.35.0")
        monkeypatch.setattr(catalog, "data_folder", lambda name: tmp_path / name)
        path = catalog.find_recipe("12.1a", "0.35.0", host_cpu()).lock_path
        lock = json.loads(path.read_text())
        lock["official"] |= {"file": wheel.name, "sha256": sha256_file(wheel)}
        path.write_text(json.dumps(lock))
        return wheel

    return make


WHOLE = [Kernels("sm_120f", name) for name in KERNELS.values()]


def test_a_release_without_recipes_is_retargeted_with_provisional_ones(
    archwright, pinned, empty_cache, tmp_path, monkeypatch
):
    wheel = pinned({CORE: WHOLE, FA2: [attention(64)]})
    provisional = (tmp_path / "recipes/0.35.0").rename(tmp_path / "0.35.0")
    shutil.copytree(provisional, tmp_path / "recipes/0.1.0")
    file = catalog.choose(catalog.recipes_in(provisional), "12.1a").for_cpu(host_cpu())
    options = ["--gpu", "gb10", "--cpu", host_cpu(), "--toolkit", cuda_home(), "--json"]
    options += ["--out", tmp_path / "out"]
    forget_settings(monkeypatch, tmp_path)
    with serving() as index:
        monkeypatch.setenv("ARCHWRIGHT_INDEX", f"{index.url}/simple")
        index.add(wheel.name, wheel.read_bytes())
        without_sdist = archwright("retarget", "--engine", "0.35.0", *options)
        monkeypatch.setattr(new_release, "find_or_start", lambda *_: file)
        fitted = archwright("retarget", "--engine", "vllm==0.35.0", *options)
    assert "gets no lock and no Python fixes" in without_sdist.stderr
    assert read_manifest(Path(without_sdist.json["wheel"])).lock is None
    assert read_manifest(Path(fitted.json["wheel"])).lock == file.lock()
    assert archwright("retarget", wheel, "--engine", "0.35.0", *options).status == 2


def attention(head):
    name = f"flash_fwd_kernelI23Flash_fwd_kernel_traitsILi{head}E_bfloat16_t"
    return Kernels("compute_80", name)


def test_the_official_wheel_gets_its_lock_and_loses_what_is_spare(retarget, pinned):
    wheel = pinned({CORE: WHOLE, FA2: [attention(64), attention(256)], FA3: [FOREIGN]})
    outcome = retarget(wheel, "--models", "GPT-OSS", "--json")
    assert outcome.status == 0, outcome.stdout
    assert outcome.json["version"] == catalog.find_recipe("12.1a").recipe.version(
        "retarget", "gptoss"
    )
    assert outcome.json["retargeted"] == {"native": 15, "assembled": 1, "pruned": 1, "foreign": 1}
    path = Path(outcome.json["wheel"])
    manifest = read_manifest(path)
    assert (manifest.models, manifest.omitted, manifest.patches) == (("gpt-oss",), (FA3,), ())
    assert FA3 not in zipfile.ZipFile(path).namelist()
    assert locked(manifest)[1].digest == manifest.lock_digest


def test_the_official_wheel_gets_the_patches_of_python_alone(retarget, pinned, monkeypatch):
    def change(name):
        return f"--- a/{name}\n+++ b/{name}\n@@ -1 +1 @@\n-old\n+new\n"

    fix = patch_from("int8.patch", change("vllm/a.py"))
    mixed = patch_from("mixed.patch", change("vllm/b.py") + change("csrc/b.cu"))
    monkeypatch.setattr(RecipeFile, "patches", lambda _: (fix, mixed))
    wheel = pinned({CORE: WHOLE, FA2: WHOLE[:1]}, {"vllm/a.py": "old\n", "vllm/b.py": "old\n"})
    result = retarget(wheel, "--json").json
    with Wheel(Path(result["wheel"])) as made:
        assert (made.read("vllm/a.py"), made.read("vllm/b.py")) == (b"new\n", b"old\n")
    assert (read_manifest(made.path).patches, result["verdict"]) == ((fix,), "passed")


@pytest.mark.parametrize("caller", ["", "from .flash_attn_interface import sparse_attn_func\n"])
def test_a_kernel_is_removed_only_while_nothing_calls_it(retarget, pinned, caller):
    sparse = Kernels("compute_80", "flash_fwd_sparse_kernel")
    wheel = pinned({CORE: WHOLE, FA2: [attention(64), sparse]}, {"vllm/model.py": caller})
    outcome = retarget(wheel, "--json")
    assert not [each for each in outcome.json["findings"] if "trap" in each["code"]]
    with Wheel(Path(outcome.json["wheel"])) as made:
        library = made.extract(FA2, made.path.with_name("attention.so"))
    (kernel,) = read_cubin(cubins(library)[1]).kernels.values()
    declared = any(each.search(kernel.name) for each in read_manifest(made.path).unreachable)
    assert kernel.only_traps == declared == (not caller)
    assert ("also in vllm/model.py" in outcome.stderr) == bool(caller)


def test_another_build_of_the_release_gets_no_lock(retarget, tmp_path):
    files = {FA2: cuda_library(tmp_path / "a.so", ROOMY)}
    result = retarget(make_wheel(tmp_path, files, name="vllm", version="0.35.0"), "--json").json
    assert result["version"] == "0.35.0+sm121a.retarget"
    assert read_manifest(Path(result["wheel"])).lock is None


def test_faults_that_retargeting_cannot_cure_are_not_hidden(retarget, pinned):
    hadamard = Kernels("sm_90a", "hadacore::transform")
    wheel = pinned({CORE: [Kernels("compute_80", "enable_sm80_to_sm89"), hadamard]})
    outcome = retarget(wheel, "--json")
    assert (outcome.status, outcome.json["ok"]) == (1, False)
    messages = {finding["code"]: finding["message"] for finding in outcome.json["findings"]}
    assert "Hadamard" in messages["kernel-absent"]
    assert "INT8" in messages["ptx-unusable"]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--gpu", "gb11"], "unknown GPU"),
        (["--arch", "9.0a"], "does not run on"),
        (["--cpu", "aarch64" if host_cpu() == "x86_64" else "x86_64"], f"--cpu {host_cpu()}"),
        (["--models", "gpt-oss"], "Leave out --models"),
        (["--toolkit", Path(__file__).parent], "no CUDA toolkit"),
    ],
)
def test_wrong_calls(retarget, demo, tmp_path, empty_cache, options, said):
    outcome = retarget(demo, *options)
    assert outcome.status == 2
    assert said in outcome.stderr
    assert not list(tmp_path.glob("out/*")) + list(empty_cache.glob("work/*"))


def test_offline_needs_a_lock_or_a_toolkit(retarget, demo):
    outcome = retarget(demo, "--offline", toolkit=False)
    assert outcome.status == 2
    assert "--toolkit" in outcome.stderr


def test_wheels_that_cannot_be_retargeted(retarget, demo, tmp_path):
    library = cuda_library(tmp_path / "a.so", FOREIGN)
    (tmp_path / "cut.whl").write_bytes(demo.read_bytes()[:5000])
    cases = [
        (tmp_path / "cut.whl", 2, "truncated"),
        (library, 2, "not a wheel"),
        (make_wheel(tmp_path / "1", {"a.py": ""}), 2, "no library with GPU code"),
        (make_wheel(tmp_path / "2", {"a.so": library.read_bytes()[:999]}), 2, "a.so in demo"),
        (make_wheel(tmp_path / "3", {"a.so": library}), 1, "compiled from source"),
    ]
    for target, status, said in cases:
        outcome = retarget(target)
        assert (outcome.status, said in outcome.stderr) == (status, True), outcome.stderr
