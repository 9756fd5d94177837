import ctypes
import io
import json
import subprocess
import tarfile

import pytest
import zstandard

from archwright.core.errors import InputError
from archwright.environment.install import install
from archwright.environment.layout import Runtime
from archwright.environment.published_warm import publish_warm
from archwright.environment.warm_archive import check_warm, unpack_warm, write_warm
from archwright.recipe.manifest import require_manifest
from support.gpus import SPARK, plug_in
from support.loopback import serving

SAMPLER = "flashinfer/data/aot/sampling/sampling.so"


@pytest.fixture
def gb10(monkeypatch, locked_set):
    plug_in(monkeypatch, SPARK)
    monkeypatch.setenv("ARCHWRIGHT_OFFLINE", "1")


def test_without_a_gpu_kernels_are_compiled_for_the_recipe(archwright, wheel, tmp_path):
    made = archwright("warm", "--wheel", wheel, "--models", "GPT_OSS, qwen-vl", "--out", tmp_path)
    assert made.status == 0, made.stderr
    (archive,) = tmp_path.glob("vllm-*-sm121a-*.warm.tar.zst")
    runtime = install(wheel, tmp_path / "env", archive).runtime
    arch = ctypes.CDLL(str(runtime.site / SAMPLER)).arch
    arch.restype = ctypes.c_char_p
    assert arch() == b"12.1a"

    again = archwright("warm", "--venv", runtime.folder, "--out", tmp_path / "again.zst")
    assert "Compiling" not in again.stderr
    assert (tmp_path / "again.zst").read_bytes() == archive.read_bytes()


def test_caches_from_a_gpu_reach_the_users_own_folders(archwright, gb10, runtime, tmp_path):
    archive = tmp_path / "warm.zst"
    made = archwright("warm", "--venv", runtime.folder, "--out", archive, "--json").json
    assert list(made["starts"]) == ["openai/gpt-oss-20b", "Qwen/Qwen3-VL-8B-Instruct"]
    assert (made["gpu"], made["kernels"], made["cached_files"]) == ("NVIDIA GB10", ["sampling"], 3)

    home, kept = tmp_path / "home", tmp_path / "home/.cache/vllm/mine"
    kept.parent.mkdir(parents=True)
    kept.write_text("mine")
    subprocess.run([runtime.python, "-c", ""], env={"HOME": home}, check=True)
    assert (home / ".cache/vllm/torch_compile_cache/graph").read_text() == "g"
    group = json.loads((home / ".triton/cache/ABC/__grp__k.json").read_text())
    assert group == {"child_paths": {"k.cubin": str(home / ".triton/cache/ABC/k.cubin")}}
    assert kept.read_text() == "mine"

    failed = archwright("warm", "--venv", runtime.folder, "--serve", "broken", "--out", archive)
    assert (failed.status, "no such model" in failed.stderr) == (1, True)


def test_an_archive_only_grows(archwright, runtime, wheel, locked_set, tmp_path):
    manifest, archive = require_manifest(wheel), tmp_path / "warm.zst"
    earlier = dict.fromkeys(["flashinfer/moe/moe.so", "caches/TRITON_CACHE_DIR/A/k.cubin"], wheel)
    write_warm(archive, manifest, earlier, ("first",), "NVIDIA GB10")
    assert archwright("warm", "--venv", runtime.folder, "--out", archive).status == 0
    grown = check_warm(archive, manifest)
    assert set(grown.files) == {*earlier, "flashinfer/sampling/sampling.so"}
    assert ("first" in grown.models, grown.gpu) == (True, "NVIDIA GB10")

    assert archwright("warm", "--venv", runtime.folder, "--out", tmp_path / "new.zst").status == 0
    assert check_warm(tmp_path / "new.zst", manifest).files == grown.files
    before, hopper = archive.read_bytes(), locked_set.wheel(tmp_path, arch="9.0a")
    assert "left alone" in archwright("warm", "--wheel", hopper, "--out", archive).stderr
    assert archive.read_bytes() == before


def repacked(archive, change):
    with zstandard.open(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as old:
        members = change({entry.name: old.extractfile(entry).read() for entry in old})
    plain = io.BytesIO()
    with tarfile.open(fileobj=plain, mode="w") as new:
        for name, data in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            new.addfile(entry, io.BytesIO(data))
    return zstandard.compress(plain.getvalue())


def test_a_wrong_or_damaged_archive_changes_nothing(runtime, wheel, locked_set, tmp_path):
    manifest, good, bad = require_manifest(wheel), tmp_path / "good", tmp_path / "bad"
    name = "flashinfer/sampling/sampling.so"

    def written(manifest, name=name):
        write_warm(good, manifest, {name: wheel}, ("gpt-oss",), None)
        return good.read_bytes()

    lock = locked_set.lock
    fewer = lock.runtime.model_copy(update={"wheels": lock.runtime.wheels[1:]})
    relocked = manifest.model_copy(update={"lock": lock.model_copy(update={"runtime": fewer})})
    cases = [
        (written(manifest.model_copy(update={"arch": "9.0a"})), "is for 9.0a"),
        (written(relocked), "another lock"),
        (written(manifest, "flashinfer/../../outside"), "does not belong"),
        (written(manifest)[:-200], "not a sound warm archive"),
        (b"", "not a sound warm archive"),
        (repacked(good, lambda files: {**files, name: b"other"}), "does not match its hash"),
        (repacked(good, lambda files: {"warm.json": files["warm.json"]}), "lacks"),
        (repacked(good, lambda files: {"warm.json": b'{"format": 2}'}), "has format 2"),
    ]
    before = sorted(runtime.folder.rglob("*"))
    for content, cause in cases:
        bad.write_bytes(content)
        with pytest.raises(InputError, match=cause):
            unpack_warm(bad, runtime, manifest)
    assert sorted(runtime.folder.rglob("*")) == before


def test_an_archive_rides_in_the_index(archwright, locked_set, tmp_path, monkeypatch):
    wheel = locked_set.wheel(tmp_path, revision=77)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    archive, site = tmp_path / "made.zst", tmp_path / "site"
    write_warm(
        archive, require_manifest(wheel), {"flashinfer/sampling/sampling.so": wheel}, (), None
    )
    publish_warm(archive, site)
    with serving() as index:
        index.add(wheel.name, wheel.read_bytes())
        index.bodies["/sm121a/simple/vllm/"] = index.bodies.pop("/simple/vllm/")
        for file in site.glob("*/warm/*"):
            index.bodies[f"/{file.relative_to(site)}"] = file.read_bytes()
        call = ("install", "--index", index.url, "--arch", "gb10", "--venv", tmp_path / "env")
        assert archwright(*call).status == 0
    assert list(Runtime(tmp_path / "env").warmed) == ["sampling"]

    archive.write_bytes(archive.read_bytes()[:-200])
    with pytest.raises(InputError, match="not a sound warm archive"):
        publish_warm(archive, site)


def test_wrong_calls(archwright, wheel):
    call = ("warm", "--wheel", wheel)
    assert "unknown model 'llama'" in archwright(*call, "--models", "llama").stderr
    assert "needs a GPU" in archwright(*call, "--serve", "model").stderr
    assert "cannot go with" in archwright(*call, "./m", "--models", "gpt-oss").stderr
    assert "is for 12.1a, not for" in archwright(*call, "./m", "--gpu", "h100").stderr
