"""The installed vLLM that is rehearsed: an environment made from a wheel, or the user's own."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache as once
from importlib.metadata import Distribution, distributions
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import parse_wheel_filename

from archwright.binary.elf import read_elf
from archwright.binary.wheel import require_installable_name
from archwright.core.errors import InputError
from archwright.core.files import digest_of, sha256_file
from archwright.core.machine import CPUS, Cpu, parse_cpu
from archwright.environment.create import make_runtime
from archwright.environment.layout import Runtime
from archwright.rehearse.other_wheels import locked_for
from archwright.store import cache, downloads
from archwright.store.pins import Pin


@dataclass(frozen=True)
class Engine:
    folder: Path
    """A virtual environment."""
    version: str
    cpu: Cpu
    key: str
    """Changes when the installed code does."""
    wheel_sha256: str | None = None
    """Set only if the environment holds exactly that wheel."""
    install: Callable[[], object] = field(default=lambda: None, compare=False, repr=False)

    @property
    def _runtime(self) -> Runtime:
        self.install()
        return Runtime(self.folder)

    @property
    def python(self) -> Path:
        return self._runtime.python

    @property
    def site(self) -> Path:
        return self._runtime.site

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


def engine_from_wheel(wheel: Path) -> Engine:
    """Any wheel of vLLM. It is installed in the cache only once a rehearsal needs it."""
    require_installable_name(wheel)
    return _from_file(wheel.name, sha256_file(wheel), lambda: wheel)


def engine_from_pin(pin: Pin) -> Engine:
    """Not even downloaded until a rehearsal needs it."""
    return _from_file(pin.file, pin.sha256, lambda: downloads.fetch(pin))


def _from_file(name: str, digest: str, obtain: Callable[[], Path]) -> Engine:
    package, version, _, tags = parse_wheel_filename(name)
    cpus = [cpu for cpu in CPUS if any(tag.platform.endswith(f"_{cpu}") for tag in tags)]
    if package != "vllm" or not cpus:
        raise InputError(f"{name} is not a wheel of vLLM for Linux on aarch64 or x86_64")

    def make(entry: Path) -> None:
        wheel = obtain()
        make_runtime(wheel, entry / "env", info=locked_for(wheel, str(version), cpus[0]))

    install = once(lambda: cache.ensure("runtimes", digest[:16], make))
    folder = cache.area("runtimes") / digest[:16] / "env"
    return Engine(folder, str(version), cpus[0], digest, digest, install)


def engine_in(folder: Path) -> Engine:
    """Any virtual environment with vLLM for CUDA 13, edited or not."""
    runtime = Runtime(folder.expanduser().resolve())
    if not runtime.python.is_file():
        raise InputError(f"{folder} is not a virtual environment: it has no bin/python")
    vllm = _vllm_in(runtime)
    if not any(runtime.site.glob("nvidia/cu13/lib/libcudart.so.*")):
        raise InputError(
            f"{folder} has no CUDA 13 runtime, and only that can be rehearsed",
            fix="Rehearse a wheel with --wheel, or make an environment with `archwright install`.",
        )
    installed = sorted(path.name for path in runtime.site.glob("*.dist-info"))
    key = digest_of([str(runtime.folder), installed, *_file_states(_code_of(vllm, runtime.site))])
    cpu = parse_cpu(read_elf(runtime.python.resolve(), symbols=False).cpu)
    return Engine(runtime.folder, vllm.version, cpu, key)


def _vllm_in(runtime: Runtime) -> Distribution:
    for found in distributions(name="vllm", path=[str(runtime.site)]):
        return found
    raise InputError(f"vLLM is not installed in {runtime.folder}")


def _code_of(vllm: Distribution, site: Path) -> Path:
    origin = json.loads(vllm.read_text("direct_url.json") or "{}")
    if origin.get("dir_info", {}).get("editable"):
        return Path(unquote(urlsplit(origin["url"]).path), "vllm")
    return site / "vllm"


def _file_states(package: Path) -> Iterator[tuple[str, int, int]]:
    for folder, subfolders, names in os.walk(package, followlinks=True):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
        for path in filter(Path.exists, (Path(folder, name) for name in sorted(names))):
            state = path.stat()
            yield str(path), state.st_size, state.st_mtime_ns
