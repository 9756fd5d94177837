"""FlashInfer's prebuilt modules, from an index on this machine."""

import io
import zipfile
from types import SimpleNamespace

import pytest

from archwright.core import progress
from archwright.core.files import remove
from archwright.rehearse.compiling.prebuilt import PrebuiltModules
from archwright.store import cache
from support.loopback import forget_settings, serving

pytestmark = pytest.mark.usefixtures("empty_cache")


def package(index, tag, code, version="0.7.6+cu130"):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(f"flashinfer_jit_cache/{tag}/jit_cache/sampling/sampling.so", code)
    file = f"flashinfer_jit_cache_{tag}-{version}-cp39-abi3-manylinux_2_28_aarch64.whl"
    return index.add(file, content.getvalue())


@pytest.fixture
def index(tmp_path, monkeypatch):
    forget_settings(monkeypatch, tmp_path)
    (tmp_path / "flashinfer_python-0.7.6.dist-info").mkdir()
    with serving() as server:
        monkeypatch.setenv("ARCHWRIGHT_INDEX_FLASHINFER", f"{server.url}/simple")
        engine = SimpleNamespace(site=tmp_path, cpu="aarch64")
        server.modules = lambda capability=(12, 1): PrebuiltModules(engine, capability)
        yield server


def test_the_module_comes_from_the_package_for_this_gpu_and_version(index):
    package(index, "sm120f", b"family")
    package(index, "sm121a", b"later release", version="0.8.0+cu130")
    package(index, "sm121a", b"later CUDA", version="0.7.6+cu134")
    package(index, "sm121a", b"own")
    assert index.modules().library("sampling").read_bytes() == b"own"
    assert index.modules((12, 0)).library("sampling").read_bytes() == b"family"
    assert index.modules().library("xqa") is None
    assert index.modules((11, 0)).library("sampling") is None


def test_a_package_that_has_changed_since_it_was_pinned_is_not_used(index):
    package(index, "sm121a", b"first")
    assert index.modules().library("sampling")
    remove(cache.area("downloads"))
    index.bodies.clear()
    package(index, "sm121a", b"other")
    notes = []
    with progress.listening(lambda event: notes.append(event.text)):
        assert index.modules().library("sampling") is None
    assert "wrong hash" in notes[-1]


def test_nothing_is_asked_for_unless_the_user_names_the_index(index, monkeypatch):
    package(index, "sm121a", b"own")
    monkeypatch.delenv("ARCHWRIGHT_INDEX_FLASHINFER")
    assert (index.modules().library("sampling"), index.requests) == (None, [])
