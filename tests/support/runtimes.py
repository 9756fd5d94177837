"""A tiny locked run-time set: this Python, real pip, and stand-ins for torch, CUDA and vLLM."""

import hashlib
import io
import json
import os
import platform
import shutil
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pip

from archwright.core.files import sha256_file
from archwright.core.machine import host_cpu
from archwright.core.resources import data_folder
from archwright.recipe.catalog import find_recipe, releases
from archwright.recipe.lock import Host, Lock, RuntimeSet, recipe_digest, write_lock
from archwright.recipe.manifest import Manifest
from archwright.recipe.resolving import SUBDIRS
from archwright.store.pins import Pin
from programs import need
from support.wheels import make_wheel

PYTHON = "{}.{}".format(*sys.version_info)
PURE = "py3-none-any"
TORCH = """
__version__ = "2.14.0"
class _C:
    kernels = {}
    _dispatch_get_all_op_names = kernels.keys
    _dispatch_has_kernel = kernels.get
"""
NEWEST = releases()[0]
VLLM = '''
import json, os, sys, torch
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
__version__ = "0.35.0"
torch._C.kernels.update({"_C::rms_norm": True, "_C::declared": False})

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.end_headers()
    do_POST = do_GET

def main():
    """Says how it was started; given a port, it fills caches as the engine does, and listens."""
    print(json.dumps({"argv": sys.argv[1:], "env": dict(os.environ)}), flush=True)
    if "broken" in sys.argv:
        sys.exit("no such model")
    if "--port" in sys.argv:
        kernel = Path(os.environ["TRITON_CACHE_DIR"], "ABC/k.cubin")
        group = json.dumps({"child_paths": {kernel.name: str(kernel)}})
        graph = Path(os.environ["VLLM_CACHE_ROOT"], "torch_compile_cache/graph")
        files = {kernel: "k", kernel.with_name("__grp__k.json"): group, graph: "g"}
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        HTTPServer(("127.0.0.1", int(sys.argv[-1])), Handler).serve_forever()
'''
SAMPLING = r"""
import os
from pathlib import Path

class gen_sampling_module:
    def __init__(self):
        self.folder = Path(os.environ["FLASHINFER_WORKSPACE_BASE"], "sampling")
        self.ninja_path = self.folder / "build.ninja"
        self.jit_library_path = self.folder / "sampling.so"

    def write_ninja(self):
        self.folder.mkdir(exist_ok=True)
        arch = os.environ["FLASHINFER_CUDA_ARCH_LIST"]
        (self.folder / "a.cc").write_text(f'extern "C" const char *arch() {{ return "{arch}"; }}')
        self.ninja_path.write_text(
            f"rule compile\n command = {os.environ['CXX']} -fPIC -c $in -o $out\n"
            f"rule link\n command = {os.environ['CXX']} -shared $in -o $out\n"
            f"build a.o: compile a.cc\nbuild {self.jit_library_path}: link a.o\n"
        )
"""


@dataclass
class LockedSet:
    downloads: Path
    """Laid out as `archwright fetch` would."""
    lock: Lock

    def wheel(
        self, folder, files=None, *, arch="12.1a", requires=("torch",), label=None, **changes
    ):
        """An engine wheel that carries the lock. `changes` alter the recipe."""
        base = find_recipe(arch, NEWEST, host_cpu()).recipe
        project = {"extensions": (), "operators": {"_C": ("rms_norm",)}}
        project = base.project.model_copy(update=project | changes.pop("project", {}))
        packages = base.packages.model_copy(update={"runtime_glibc": "2.17"})
        recipe = base.model_copy(
            update={"python": PYTHON, "project": project, "packages": packages, **changes}
        )
        version = recipe.version(*filter(None, [label]))
        manifest = Manifest(
            made_by="build",
            package="vllm",
            version=version,
            arch=arch,
            cpu=host_cpu(),
            host=host_cpu(),
            recipe=recipe,
            lock=self.lock,
            binaries={},
        )
        members = {
            "vllm/__init__.py": VLLM,
            f"vllm-{version}.dist-info/entry_points.txt": "[console_scripts]\nvllm = vllm:main\n",
            f"vllm-{version}.dist-info/archwright.json": manifest.to_bytes(),
            **(files or {}),
        }
        tag = f"cp38-abi3-manylinux_2_17_{host_cpu()}"
        return make_wheel(folder, members, name="vllm", version=version, tag=tag, requires=requires)

    def official_wheel(self, release):
        """Fills the folder `release` with recipes whose lock pins the wheel."""
        version, tag = release.name, f"cp38-abi3-manylinux_2_17_{host_cpu()}"
        script = "[console_scripts]\nvllm = vllm:main\n"
        members = {"vllm/__init__.py": VLLM, f"vllm-{version}.dist-info/entry_points.txt": script}
        wheel = make_wheel(
            self.downloads / "python", members, name="vllm", version=version, tag=tag
        )
        shutil.copytree(data_folder("recipes") / "0.35.0", release)
        (release / "release.toml").write_text(
            f'engine = "{version}"\npython = "{PYTHON}"\ntorch = "2.14.0"\ncuda = "13.0.3"\n'
            'compiler.gcc = {}\npackages.runtime_glibc = "2.17"\nproject.targets = []\n'
        )
        file = find_recipe("12.1a", version, host_cpu())
        pins = {"recipe": recipe_digest(file.recipe), "official": _pin(wheel, "vllm", version)}
        write_lock(self.lock.model_copy(update=pins), file.lock_path)
        return wheel


def _pin(path, name, version, **rest):
    return Pin(name=name, version=version, file=path.name, sha256=sha256_file(path), **rest)


def _python(downloads):
    """A conda package whose Python and compilers are links to this machine's."""
    version, subdir = platform.python_version(), SUBDIRS[host_cpu()]
    need("gcc", "g++", "strip")
    links = {f"bin/python{PYTHON}": os.path.realpath(sys.executable)}
    for tool in ("gcc", "g++", "strip"):
        links[f"bin/{host_cpu()}-conda-linux-gnu-{tool}"] = shutil.which(tool)
    activate = f"lib/python{PYTHON}/venv/scripts/common/activate"
    paths = [{"_path": name, "path_type": "softlink"} for name in links]
    template = "VIRTUAL_ENV=__VENV_DIR__\n"
    content = {
        "sha256": hashlib.sha256(template.encode()).hexdigest(),
        "size_in_bytes": len(template),
    }
    paths.append({"_path": activate, "path_type": "hardlink", **content})
    index = {"name": "python", "version": version, "build": "0", "build_number": 0}
    texts = {
        activate: template,
        "info/index.json": json.dumps({**index, "subdir": subdir, "depends": []}),
        "info/paths.json": json.dumps({"paths_version": 1, "paths": paths}),
    }
    path = downloads / subdir / f"python-{version}-0.tar.bz2"
    path.parent.mkdir(parents=True)
    with tarfile.open(path, "w:bz2") as archive:
        for name, text in (texts | links).items():
            entry = tarfile.TarInfo(name)
            if name in links:
                entry.type, entry.linkname = tarfile.SYMTYPE, text
                archive.addfile(entry)
            else:
                entry.size = len(text)
                archive.addfile(entry, io.BytesIO(text.encode()))
    return _pin(path, "python", version, subdir=subdir)


def make_locked_set(downloads):
    home = Path(pip.__file__).parent
    pip_files = [path for path in home.rglob("*") if path.suffix in (".py", ".pem", ".txt")]
    cuda = {
        "nvidia/cu13/bin/nvcc": "nvcc",
        "nvidia/cu13/nvvm/bin/cicc": "cicc",
        "nvidia/cu13/lib/libcudart.so.13": "cudart",
        "nvidia/cu13/include/cuda.h": "CUresult CUDAAPI cuInit(unsigned int Flags);",
    }
    packages = {
        ("pip", pip.__version__): {f"pip/{path.relative_to(home)}": path for path in pip_files},
        ("torch", "2.14.0"): {"torch/__init__.py": TORCH},
        ("nvidia-cuda-nvcc", "13.0.88"): cuda,
        ("flashinfer-python", "1.0"): {"flashinfer/jit/sampling.py": SAMPLING, "clash.py": "1"},
        ("ninja", "1.0"): {
            "ninja-1.0.data/scripts/ninja": f'#!/bin/sh\nexec {shutil.which("ninja")} "$@"\n',
            "ninja-1.0.data/data/share/man/ninja.1": "manual",
            "clash.py": "2",
        },
    }
    wheels = [
        _pin(make_wheel(downloads / "python", files, name=name, version=at, tag=PURE), name, at)
        for (name, at), files in packages.items()
    ]
    runtime = RuntimeSet(conda=[_python(downloads)], wheels=wheels)
    hosts = {host_cpu(): Host(conda=(), wheels=())}
    lock = Lock(recipe="0" * 64, cpu=host_cpu(), target=(), hosts=hosts, runtime=runtime)
    return LockedSet(downloads, lock)
