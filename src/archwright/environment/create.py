"""Makes the environment that a wheel runs in, from the wheel's lock.

No code of the target runs, so it can be made for another CPU and for another path.
"""

import os
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Literal

from archwright.core import progress
from archwright.core.errors import InputError
from archwright.core.files import remove, replace_files, require_plain_path, sha256_file
from archwright.environment.driver_stub import write_driver_stub
from archwright.environment.hook.memory import LARGEST_SHARE
from archwright.environment.layout import Record, Runtime, locked
from archwright.environment.site_packages import place_wheels
from archwright.environment.warm_archive import unpack_warm
from archwright.gpu.catalog import all_gpus, dotted
from archwright.recipe.lock import Lock
from archwright.recipe.model import Recipe
from archwright.recipe.model_recipes import DIGEST, digest_for
from archwright.store import downloads
from archwright.store.index import Platform
from archwright.store.pins import Pin
from archwright.toolchain.conda import install_conda
from archwright.toolchain.cuda_home import driver_functions, make_cuda_home, packaged_cuda
from archwright.wheels.official import OfficialWheel, WheelInfo, describe_wheel

Stage = Literal["system", "cuda", "packages", "engine"]
STAGES: tuple[Stage, ...] = ("system", "cuda", "packages", "engine")
"""From stable to volatile. No two write the same file, and none reads another's."""

MAX_PATH_BYTES = 200
"""conda-forge's programs have room for 255, and so has a script's first line."""
_TOOLS = ("gcc", "g++", "cc", "c++", "ar", "as", "ld", "nm", "objcopy", "strip")
_HOOK = Path(__file__).with_name("hook")
_START = b"import _archwright.startup; _archwright.startup.prepare()\n"


def make_runtime(
    wheel: Path,
    folder: Path,
    *,
    final_folder: Path | None = None,
    stages: Collection[Stage] = STAGES,
    warm: Path | None = None,
    arch: str | None = None,
    info: WheelInfo | None = None,
) -> Runtime:
    """Fill `folder` with an environment that works once it is at `final_folder`.

    Most files are hard links into the cache: replace them, never write into them. `arch` picks
    the recipe of an official wheel, and `info` gives one to a wheel that no lock pins.
    """
    manifest = info or describe_wheel(wheel, arch)
    recipe, lock = locked(manifest)
    runtime = Runtime(folder.absolute())
    final = usable_path(final_folder or runtime.folder)
    platform = Platform(lock.cpu, recipe.python)
    folder.mkdir(parents=True, exist_ok=True)

    def place(pins: list[Pin]) -> None:
        place_wheels(downloads.fetch_all(pins), runtime.folder, final, platform)

    if "system" in stages:
        with progress.step(f"Installing Python {recipe.python} and the compiler"):
            _make_system(runtime, final, recipe, lock)
    if "cuda" in stages:
        with progress.step(f"Installing CUDA {recipe.cuda_release} and torch {recipe.torch}"):
            place([pin for pin in lock.runtime.wheels if _is_cuda(pin)])
            _make_cuda_home(runtime, lock)
    if "packages" in stages:
        with progress.step("Installing the other locked packages"):
            place([pin for pin in lock.runtime.wheels if not _is_cuda(pin)])
    if "engine" in stages:
        with progress.step(f"Installing {wheel.name}"):
            place_wheels([wheel.absolute()], runtime.folder, final, platform)
            write_startup(runtime, wheel, manifest)
            if lock.sdist and (digest := digest_for(manifest.version)):
                shutil.copyfile(digest, runtime.folder / DIGEST)
            if warm:
                unpack_warm(warm, runtime, manifest)
    return runtime


def usable_path(folder: Path) -> Path:
    require_plain_path(folder, "an environment", "FlashInfer passes its path to a shell", "--venv")
    if len(bytes(folder)) > MAX_PATH_BYTES:
        raise InputError(f"the path {folder} is longer than the limit of {MAX_PATH_BYTES} bytes")
    return folder


def write_startup(runtime: Runtime, wheel: Path, manifest: WheelInfo) -> None:
    """Write the record, and the hook that every Python of the environment runs first."""
    recipe, lock = locked(manifest)
    shared = [gpu for gpu in all_gpus() if gpu.integrated]
    may_share = any(recipe.target.runs_on(g.capability) and lock.cpu in g.cpus for g in shared)
    record = Record(
        wheel=wheel.name,
        sha256=sha256_file(wheel),
        arch=manifest.arch,
        cpu=lock.cpu,
        environment=recipe.environment,
        # On an integrated GPU, a model takes up to 0.8 of the memory that compilers run in.
        compile_share=0.2 if may_share else 0.5,
    )
    write_hook(runtime, record)
    if isinstance(manifest, OfficialWheel):
        runtime.official_path.write_text(manifest.model_dump_json(exclude_none=True) + "\n")


def write_hook(runtime: Runtime, record: Record) -> None:
    """Give an environment today's hook, and `record` with what that hook reads."""
    shared = {dotted(gpu.capability): LARGEST_SHARE for gpu in all_gpus() if gpu.integrated}
    record = record.model_copy(update={"shared_memory": shared})
    files = {runtime.site / "_archwright" / f.name: f.read_bytes() for f in _HOOK.glob("*.py")}
    files[runtime.site / "_archwright_startup.pth"] = _START
    files[runtime.record_path] = record.model_dump_json(indent=2).encode() + b"\n"
    replace_files({p: new for p, new in files.items() if not p.is_file() or p.read_bytes() != new})


def write_driver_stubs(runtime: Runtime, lock: Lock) -> None:
    """The stub has the functions of the locked CUDA's driver, and no later ones."""
    functions = driver_functions(packaged_cuda(runtime.site) / "include")
    write_driver_stub(runtime.driver_stubs, lock.cpu, functions)


def _is_cuda(pin: Pin) -> bool:
    return pin.name.startswith("nvidia-") or pin.name in ("cuda-toolkit", "torch", "triton")


def _link(link: Path, target: Path) -> None:
    link.parent.mkdir(exist_ok=True)
    link.symlink_to(os.path.relpath(target, link.parent))


def _make_system(runtime: Runtime, final: Path, recipe: Recipe, lock: Lock) -> None:
    system, python = runtime.system, f"python{recipe.python}"
    install_conda(lock.runtime.conda, system, Runtime(final).system)
    # The one names this machine's cache; the other would hide the folder from backups.
    remove(system / "conda-meta")
    remove(system / "CACHEDIR.TAG")
    for name in ("python", "python3", python):
        _link(runtime.bin / name, system / "bin" / python)
    for name in _TOOLS:
        if (tool := system / "bin" / f"{lock.cpu}-conda-linux-gnu-{name}").exists():
            _link(runtime.compiler / name, tool)
    version = next(pin.version for pin in lock.runtime.conda if pin.name == "python")
    (runtime.folder / "pyvenv.cfg").write_text(
        f"home = {Runtime(final).system / 'bin'}\n"
        f"include-system-site-packages = false\nversion = {version}\n"
    )
    (runtime.folder / ".gitignore").write_text("*\n")
    values = {"DIR": str(final), "BIN_NAME": "bin", "PROMPT": final.name}
    for template in (system / "lib" / python / "venv/scripts").glob("*/activate*"):
        text = template.read_text(encoding="utf-8")
        for name, value in values.items():
            text = text.replace(f"__VENV_{name}__", value)
        (runtime.bin / template.name).write_text(text, encoding="utf-8")


def _make_cuda_home(runtime: Runtime, lock: Lock) -> None:
    home, site = runtime.cuda_home, runtime.site
    make_cuda_home(home, site, site, lock.cpu)
    write_driver_stubs(runtime, lock)
    for name in ("cuobjdump", "nvdisasm"):
        tool = site / "triton/backends/nvidia/bin" / name
        if tool.exists() and not (home / "bin" / name).exists():
            _link(home / "bin" / name, tool)
