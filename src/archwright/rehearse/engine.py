"""The installed vLLM that is rehearsed: an environment made from a wheel, or the user's own."""

import json
import os
import shutil
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cache as once
from importlib.metadata import distributions
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import parse_wheel_filename

from archwright.binary.elf import read_elf
from archwright.binary.wheel import require_installable_name
from archwright.core.errors import InputError
from archwright.core.files import digest_of
from archwright.core.machine import CPUS, Cpu, parse_cpu
from archwright.environment.find import cached_folder, cached_runtime, runtime_at
from archwright.environment.layout import Runtime
from archwright.environment.state import is_as_installed, state_of
from archwright.wheels.named import ENGINE, Source, sha256_of


@dataclass(frozen=True)
class Engine:
    folder: Path
    """A virtual environment."""
    version: str
    cpu: Cpu
    key: str
    """Changes when any installed package does."""
    wheel_sha256: str | None = None
    """Set only if the environment was made in the cache, for exactly that wheel."""
    install: Callable[[], object] = field(default=lambda: None, compare=False, repr=False)

    @property
    def _runtime(self) -> Runtime:
        self.install()
        return Runtime(self.folder)

    @property
    def wheel(self) -> str:
        """The hash of its wheel, where that is known, and otherwise `key`."""
        runtime = Runtime(self.folder)
        return self.wheel_sha256 or (runtime.record().sha256 if runtime.is_ours else self.key)

    @property
    def python(self) -> Path:
        return self._runtime.python

    @property
    def site(self) -> Path:
        return self._runtime.site

    @property
    def warmed(self) -> Collection[str]:
        """The FlashInfer modules that it has compiled already."""
        return () if self.wheel_sha256 else self._runtime.warmed

    @property
    def compiler(self) -> Path:
        """The environment's locked GCC, or else the one that its Triton would use."""
        if (locked := self._runtime.compiler / "gcc").exists():
            return locked
        if found := shutil.which(os.environ.get("CC") or "gcc"):
            return Path(found)
        raise InputError(
            f"neither {self.folder} nor this machine has a C compiler, which vLLM needs",
            fix="Install gcc, or make an environment with `archwright install`.",
        )


def engine_from_wheel(wheel: Source) -> Engine:
    """Any wheel of vLLM. It is downloaded and installed in the cache once a rehearsal needs it."""
    if isinstance(wheel, Path):
        require_installable_name(wheel)
    name = wheel.name if isinstance(wheel, Path) else wheel.file
    package, version, _, tags = parse_wheel_filename(name)
    cpus = [cpu for cpu in CPUS if any(tag.platform.endswith(f"_{cpu}") for tag in tags)]
    if package != ENGINE or not cpus:
        raise InputError(f"{name} is not a wheel of vLLM for Linux on aarch64 or x86_64")
    digest, install = sha256_of(wheel), once(lambda: cached_runtime(wheel))
    return Engine(cached_folder(wheel), str(version), cpus[0], digest, digest, install)


def engine_in(folder: Path) -> Engine:
    """Any virtual environment with vLLM for CUDA 13, edited or not."""
    runtime = runtime_at(folder)
    if not runtime.python.is_file():
        raise InputError(f"{folder} is not a virtual environment: it has no bin/python")
    if not (vllm := next(iter(distributions(name=ENGINE, path=[str(runtime.site)])), None)):
        raise InputError(f"vLLM is not installed in {runtime.folder}")
    if not any(runtime.site.glob("nvidia/cu13/lib/libcudart.so.*")):
        raise InputError(
            f"{folder} has no CUDA 13 runtime, and only that can be rehearsed",
            fix="Rehearse a wheel with --wheel, or make an environment with `archwright install`.",
        )
    state = state_of(runtime, _editable_code(runtime.site))
    # While it is as it was installed, it shares the rehearsals of its wheel.
    fresh = is_as_installed(runtime, state)
    key = runtime.record().sha256 if fresh else digest_of([str(runtime.folder), state])
    cpu = parse_cpu(read_elf(runtime.python.resolve(), symbols=False).cpu)
    return Engine(runtime.folder, vllm.version, cpu, key)


def _editable_code(site: Path) -> list[Path]:
    """The Python packages in each checkout that pip has installed as editable."""
    origins = (json.loads(file.read_text()) for file in site.glob("*.dist-info/direct_url.json"))
    urls = (origin["url"] for origin in origins if origin.get("dir_info", {}).get("editable"))
    checkouts = [Path(unquote(urlsplit(url).path)) for url in urls]
    patterns = ("*/__init__.py", "src/*/__init__.py", "python/*/__init__.py")
    return sorted(file.parent for each in checkouts for p in patterns for file in each.glob(p))
