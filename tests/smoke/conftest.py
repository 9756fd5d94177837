"""A machine to smoke-test: mocks of the GPUs, the driver and an environment with vLLM."""

import sysconfig
import venv
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest

import support.wheels
from archwright.recipe.catalog import find_recipe
from support.cuda import Kernels, cuda_library, host_library
from support.gpus import plug_in

DRIVER = r"""
#include <cstdlib>
#include <cstring>
extern "C" {
int cuInit(int) { return 0; }
int cuDeviceGet(int*, int) { return 0; }
int cuDevicePrimaryCtxRetain(void**, int) { return 0; }
int cuCtxSetCurrent(void*) { return 0; }
int cuModuleUnload(void*) { return 0; }
int cuGetErrorString(int status, const char** text) {
  *text = status == 223 ? "PTX JIT compilation was disabled" : "no kernel image is available";
  return 0;
}
int cuModuleLoadData(void**, const char* module) {
  unsigned magic, arch;
  memcpy(&magic, module, 4);
  memcpy(&arch, module + 44, 4);
  if (magic != 0xBA55ED50) abort();
  if (module[16] == 1) return getenv("CUDA_DISABLE_PTX_JIT") ? 223 : 0;
  return arch == 90 ? 0 : 209;
}
}
"""
TORCH = """
class _C:
    _dispatch_get_all_op_names = staticmethod(lambda: {names!r})
    _dispatch_has_kernel = staticmethod(lambda name: True)
"""


@dataclass
class Engine:
    folder: Path
    site: Path
    wheel: Path

    @property
    def python(self):
        return self.folder / "bin/python"


@pytest.fixture(scope="session")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("smoke")
    host_library(folder / "driver/libcuda.so.1", DRIVER)
    host_library(folder / "plain.so")
    cuda_library(folder / "native.so", Kernels("sm_90a"), Kernels("sm_121a"))
    cuda_library(folder / "ptx.so", Kernels("sm_90a"), Kernels("compute_80"))
    cuda_library(folder / "foreign.so", Kernels("sm_121a"))
    return folder


@pytest.fixture
def gpus(monkeypatch, empty_cache):
    """Call it with nvidia-smi's rows. The machine starts with one H100."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def fit(*rows):
        plug_in(monkeypatch, *rows)

    fit("0, NVIDIA H100 80GB HBM3, 9.0, 580.95.05, 81559")
    return fit


@pytest.fixture
def make_engine(tmp_path, monkeypatch, libraries, gpus):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(libraries / "driver"))

    def make(kernels="native", without=None, more=()):
        project = find_recipe("9.0a", "0.35.0").recipe.project
        files = {
            f"{name.replace('.', '/')}.abi3.so": libraries / "plain.so"
            for name in project.extensions
        }
        files |= {"vllm/__init__.py": "", **dict(more)}
        files["vllm/kernels.abi3.so"] = libraries / f"{kernels}.so"
        files["vllm/entrypoints/cli/main.py"] = Path(support.wheels.__file__).with_name(
            "mock_server.py"
        )
        wheel = support.wheels.make_wheel(tmp_path, files, name="vllm", version="0.35.0")
        folder = tmp_path / "env"
        venv.create(folder, symlinks=True)
        site = next(folder.glob("lib/python*/site-packages"))
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)
        names = [f"{space}::{name}" for space, each in project.operators.items() for name in each]
        (site / "torch.py").write_text(TORCH.format(names=[n for n in names if n != without]))
        (site / "psutil").symlink_to(Path(sysconfig.get_path("platlib"), "psutil"))
        return Engine(folder, site, wheel)

    return make
