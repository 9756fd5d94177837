"""Where things are in a run-time environment, and what it records about itself."""

import os
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from archwright.core.errors import InputError
from archwright.core.machine import Cpu
from archwright.core.models import Model, read_model
from archwright.recipe.lock import Lock
from archwright.recipe.manifest import FILE_NAME, require_manifest
from archwright.recipe.model import Recipe
from archwright.store.pins import Sha256
from archwright.wheels.official import OfficialWheel, WheelInfo, describe_wheel, has_runtime_set

COMPILED_AHEAD = "flashinfer/data/aot"
"""In site-packages. FlashInfer loads what it finds there without looking at sources."""
DEFAULT_FOLDER = Path("vllm-env")
SHARED_MEMORY_SHARE = 0.7
"""The part of the memory that vLLM gets where the GPU shares it with the CPU."""


class Record(Model):
    """Says what is installed. The start-up hook reads the last three keys."""

    format: int = 1
    wheel: str
    sha256: Sha256
    arch: str
    cpu: Cpu
    environment: dict[str, str]
    compile_share: float
    """The part of the machine's memory that compilers may use beside a loaded model."""
    shared_memory: dict[str, float] = Field(default_factory=dict)
    """vLLM's share of the memory, by the compute capability of a GPU that has none of its own."""

    @property
    def version(self) -> str:
        return self.wheel.split("-")[1]


@dataclass(frozen=True)
class Runtime:
    """A virtual environment that holds its own Python, C++ compiler and CUDA home."""

    folder: Path

    @property
    def bin(self) -> Path:
        return self.folder / "bin"

    @property
    def python(self) -> Path:
        return self.bin / "python"

    @property
    def site(self) -> Path:
        for site in sorted(self.folder.glob("lib/python3.*/site-packages")):
            return site
        raise InputError(f"{self.folder} has no Python packages")

    @property
    def system(self) -> Path:
        """The conda-forge packages: Python and GCC."""
        return self.folder / "system"

    @property
    def compiler(self) -> Path:
        """GCC and binutils under their plain names."""
        return self.folder / "compiler"

    @property
    def cuda_home(self) -> Path:
        return self.folder / "cuda"

    @property
    def driver_stubs(self) -> Path:
        return self.cuda_home / "lib64" / "stubs"

    @property
    def warm(self) -> Path:
        """The index and the caches of a warm archive."""
        return self.folder / "warm"

    @property
    def warmed(self) -> dict[str, Path]:
        """The FlashInfer modules that were compiled ahead, by name."""
        return {file.stem: file for file in self.site.glob(f"{COMPILED_AHEAD}/*/*.so")}

    @property
    def record_path(self) -> Path:
        return self.folder / "archwright-runtime.json"

    @property
    def is_ours(self) -> bool:
        """Whether `archwright install` made it."""
        return os.path.isfile(self.record_path)  # noqa: PTH113 (an unreadable folder must not raise)

    @property
    def official_path(self) -> Path:
        """Exists only if the environment was made from an official wheel."""
        return self.folder / "archwright-official.json"

    def record(self) -> Record:
        path = self.record_path
        return read_model(Record, path)

    def manifest(self) -> WheelInfo:
        for path in sorted(self.site.glob(f"*.dist-info/{FILE_NAME}")):
            manifest = require_manifest(path.parent)
            if has_runtime_set(manifest) or not self.official_path.is_file():
                return manifest
        if (path := self.official_path).is_file():
            official = read_model(OfficialWheel, path)
            if (self.site / f"{official.package}-{official.version}.dist-info").is_dir():
                return official
        raise InputError(
            f"the engine in {self.folder} has been replaced by one that archwright did not make",
            fix="Make a new environment with `archwright install --venv DIR`.",
        )


def locked(source: WheelInfo | Runtime | Path) -> tuple[Recipe, Lock]:
    """The recipe and lock of an environment, or of a wheel (ours or an official one)."""
    if isinstance(source, Path):
        manifest = describe_wheel(source)
    else:
        manifest = source.manifest() if isinstance(source, Runtime) else source
    if not (manifest.recipe and manifest.lock and manifest.lock.runtime.conda):
        raise InputError(
            f"{manifest.package} {manifest.version} carries no locked run-time set",
            fix="Install it with pip, or make it from a release that has a recipe.",
        )
    return manifest.recipe, manifest.lock
