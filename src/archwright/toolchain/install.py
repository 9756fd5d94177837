"""The compilers, CUDA, torch and CMake of a lock, installed once in the cache."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from archwright.core import progress
from archwright.core.files import digest_of, require_plain_path
from archwright.core.machine import Cpu, host_cpu
from archwright.core.resources import data_folder
from archwright.recipe.lock import Lock
from archwright.recipe.model import Recipe
from archwright.store import cache, downloads
from archwright.store.index import Platform
from archwright.store.pins import Pin
from archwright.toolchain.conda import install_conda
from archwright.toolchain.cuda_home import make_cuda_home, make_driver_stub
from archwright.toolchain.wheels import install_wheels

_LAYOUT = 2
"""Raised when the same pins come to be installed differently."""


@dataclass(frozen=True)
class Toolchain:
    root: Path
    host: Cpu
    target: Cpu

    @property
    def key(self) -> str:
        """Names the pinned tools, wherever they are installed."""
        return self.root.name

    @property
    def cross(self) -> bool:
        return self.host != self.target

    @property
    def python(self) -> Path:
        return self.root / "conda/bin/python"

    @property
    def site(self) -> Path:
        """The Python packages that run on the host."""
        return self.root / "host"

    @property
    def target_site(self) -> Path:
        """torch and the CUDA libraries for the target CPU."""
        return self.root / "target" if self.cross else self.site

    @property
    def cuda(self) -> Path:
        return self.root / "cuda"

    @property
    def cmake(self) -> Path:
        return self.site / "cmake/data/bin/cmake"

    @property
    def ninja(self) -> Path:
        return self.site / "bin/ninja"

    def tool(self, name: str) -> Path:
        """A program of GCC or binutils for the target, such as `g++`, `nm` or `c++filt`."""
        return self.root / "conda/bin" / f"{self.target}-conda-linux-gnu-{name}"

    def environment(self, **extra: str) -> dict[str, str]:
        """Nothing of the user's: no flags, no proxy, no other CUDA."""
        folders = (self.cuda / "bin", self.root / "conda/bin", "/usr/bin", "/bin")
        emulation = {name: value for name, value in os.environ.items() if name.startswith("QEMU_")}
        return {
            "PATH": os.pathsep.join(map(str, folders)),
            "LC_ALL": "C",
            "TZ": "UTC",
            "SOURCE_DATE_EPOCH": "315532800",
            "PYTHONHASHSEED": "0",
            "PYTHONNOUSERSITE": "1",
            "PYTHONUTF8": "1",
            "PYTHONPYCACHEPREFIX": str(self.root / "bytecode"),
            "CUDA_HOME": str(self.cuda),
            "CUDA_TOOLKIT_ROOT": str(self.cuda),
            "ARCHWRIGHT_TOOLCHAIN": str(self.root),
            "ARCHWRIGHT_HOST_CPU": self.host,
            "ARCHWRIGHT_TARGET_CPU": self.target,
            "CUDA_VISIBLE_DEVICES": "",
            **emulation,
            **extra,
        }


def toolchain_key(lock: Lock, host: Cpu) -> str:
    pins = (*lock.tools(host).conda, *lock.tools(host).wheels, *lock.target)
    return f"{host}-{lock.cpu}-{digest_of([_LAYOUT, *(pin.sha256 for pin in pins)])[:16]}"


def check_cache_path() -> None:
    because = "CMake projects pass its path to the compiler"
    require_plain_path(cache.cache_root(), "the cache", because, "ARCHWRIGHT_CACHE")


def ensure_toolchain(recipe: Recipe, lock: Lock, host: Cpu | None = None) -> Toolchain:
    """The toolchain that runs on `host` (default: this machine), installed from the lock alone."""
    cpu = host or host_cpu()
    check_cache_path()

    def make(root: Path) -> None:
        with progress.step(f"Installing the toolchain for {lock.cpu} on {cpu}"):
            _install(Toolchain(root, cpu, lock.cpu), recipe, lock)

    root = cache.ensure("toolchains", toolchain_key(lock, cpu), make)
    return Toolchain(root, cpu, lock.cpu)


def _sites(toolchain: Toolchain, lock: Lock) -> Iterator[tuple[Cpu, Sequence[Pin], Path]]:
    yield toolchain.host, lock.hosts[toolchain.host].wheels, toolchain.site
    if toolchain.cross:
        yield toolchain.target, lock.target, toolchain.target_site


def _install(toolchain: Toolchain, recipe: Recipe, lock: Lock) -> None:
    install_conda(lock.hosts[toolchain.host].conda, toolchain.root / "conda")
    # conda-forge's specs would write this folder into the RPATH of everything that is linked.
    for specs in toolchain.root.glob("conda/lib/gcc/*/*/specs"):
        specs.unlink()
    # Not PYTHONPATH, which some of the engine's code generators are run without.
    packages = toolchain.root / "conda/lib" / f"python{recipe.python}" / "site-packages"
    (packages / "host.pth").write_text(os.path.relpath(toolchain.site, packages) + "\n")
    for cpu, wheels, site in _sites(toolchain, lock):
        install_wheels(downloads.fetch_all(wheels), site, Platform(cpu, recipe.python))
    make_cuda_home(toolchain.cuda, toolchain.site, toolchain.target_site, toolchain.target)
    make_driver_stub(toolchain.cuda, toolchain.tool("gcc"))
    for name in ("bin/cudafe++", "nvvm/bin/cicc"):
        program = toolchain.cuda / name
        program.rename(f"{program}.real")
        program.write_bytes((data_folder("cmake") / "fixed-path.sh").read_bytes())
        program.chmod(0o755)
