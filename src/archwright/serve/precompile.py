"""Compiles FlashInfer's modules ahead of time, without a GPU and for either CPU.

FlashInfer, run in the environment itself, says what to compile; our scheduler runs the commands.
"""

import json
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from archwright.core import process, progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.files import digest_of, read_text
from archwright.core.machine import host_cpu
from archwright.core.scheduler import Cost, Scheduler
from archwright.environment.emulation import Emulator
from archwright.environment.layout import Runtime, locked
from archwright.environment.warm_archive import kernel_name, runtime_digest
from archwright.store import cache
from archwright.store.objects import ObjectCache, read_depfile
from archwright.toolchain.install import ensure_toolchain

_PLAN = Path(__file__).with_name("probes") / "flashinfer_plan.py"
_COMPILE = Cost(seconds=60, memory=3 << 30)
_COSTS = {
    "*/cutlass_instantiations/*/gemm/90/*": Cost(seconds=25, memory=2 << 30),
    "*/cutlass_instantiations/*/gemm_grouped/80/*": Cost(seconds=200, memory=7 << 30),
    "*/cutlass_instantiations/*": Cost(seconds=270, memory=11 << 30),
    "*/moe_gemm/moe_gemm_kernels_*_uint*": Cost(seconds=600, memory=3 << 30),
    "*/moe_gemm/moe_gemm_kernels_fp8_fp8.cu": Cost(seconds=500, memory=2 << 30),
    "*/moe_gemm/*": Cost(seconds=80, memory=2 << 30),
    "*/cutlass_fused_moe_instantiation.cu": Cost(seconds=300, memory=3 << 30),
    "*cutlass*": Cost(seconds=150, memory=8 * 10**9),
}
"""By a source file's path; the first match counts. All but the last were measured, for 12.1a."""
_LINK = Cost(seconds=1, memory=1 << 29)


@dataclass(frozen=True)
class _Tools:
    cuda_home: Path
    prefix: str
    """What comes before `gcc` or `strip` in a program's path."""
    ninja: Path


def compile_ahead(
    runtime: Runtime, generators: Sequence[str], scheduler: Scheduler
) -> dict[str, Path]:
    """The libraries, kept in the cache, by their names in a warm archive."""
    manifest = runtime.manifest()
    emulator = Emulator(manifest.cpu)
    files: dict[str, Path] = {}
    for generator in generators:
        key = digest_of([runtime_digest(manifest), manifest.arch, generator, emulator.name])
        folder = cache.ensure("warm", key[:24], partial(_make, runtime, generator, scheduler))
        files |= {kernel_name(file): file for file in folder.glob("*.so")}
    return files


def compile_module(runtime: Runtime, ninja: Path, library: Path, scheduler: Scheduler) -> Path:
    """Make the `library` of a ninja file that FlashInfer wrote, and return the cache's copy."""
    manifest = runtime.manifest()
    key = digest_of([runtime_digest(manifest), manifest.arch, library.name])
    make = partial(_compile, runtime, ninja, library, scheduler)
    return cache.ensure("warm", key[:24], make) / library.name


def _tools(runtime: Runtime) -> _Tools:
    """The environment's own, or for another CPU the build's cross-compilers."""
    if runtime.record().cpu == host_cpu():
        if not (runtime.compiler / "g++").exists():
            raise InputError("the recipe locks no run-time compiler, so nothing can be compiled")
        return _Tools(runtime.cuda_home, f"{runtime.compiler}/", runtime.bin / "ninja")
    toolchain = ensure_toolchain(*locked(runtime.manifest()))
    return _Tools(toolchain.cuda, str(toolchain.tool("")), toolchain.ninja)


def _make(runtime: Runtime, generator: str, scheduler: Scheduler, folder: Path) -> None:
    record = runtime.record()
    emulator = Emulator(record.cpu)
    emulator.check()
    tools = _tools(runtime)
    with tempfile.TemporaryDirectory(dir=folder) as work:
        variables = {
            "ARCHWRIGHT_KEEP": "CUDA_HOME,CC,CXX",
            "CUDA_HOME": str(tools.cuda_home),
            "CC": f"{tools.prefix}gcc",
            "CXX": f"{tools.prefix}g++",
            "CUDA_VISIBLE_DEVICES": "",
            "FLASHINFER_CUDA_ARCH_LIST": record.arch,
            "FLASHINFER_WORKSPACE_BASE": work,
        }
        result = Path(work, "plan.json")
        with progress.step(f"Asking FlashInfer for {generator} ({emulator.name})"):
            emulator.run([runtime.python, "-I", _PLAN, result, generator], env=variables)
        module = json.loads(result.read_text())[generator]
        _compile(runtime, Path(module["ninja"]), Path(module["library"]), scheduler, folder)


def _compile(
    runtime: Runtime, ninja: Path, library: Path, scheduler: Scheduler, folder: Path
) -> None:
    tools, manifest = _tools(runtime), runtime.manifest()
    listed = process.run([tools.ninja, "-f", ninja, "-t", "commands"], cwd=ninja.parent).output
    listed = listed.replace(str(runtime.cuda_home), str(tools.cuda_home))
    commands = listed.replace(f"{runtime.compiler}/", tools.prefix).splitlines()
    with progress.step(f"Compiling FlashInfer's {library.stem[:60]} for {manifest.arch}"):
        _run_commands(commands, ninja.parent, runtime_digest(manifest), scheduler)
    process.run([f"{tools.prefix}strip", "-o", folder / library.name, library])


def _run_commands(commands: Sequence[str], folder: Path, tools: str, scheduler: Scheduler) -> None:
    """Run the commands that compile side by side, and then the others in their order."""
    objects = ObjectCache(folder)
    compiles: dict[str, tuple[str, Cost]] = {}
    others: dict[str, tuple[str, Cost]] = {}
    for number, command in enumerate(commands, 1):
        if not (source := _after("-c", command)):
            others[f"{Path(_after('-o', command)).name} ({number})"] = (command, _LINK)
        elif found := objects.find(digest_of([tools, command])):
            shutil.copyfile(found, folder / _after("-o", command))
        else:
            compiles[f"{Path(source).name} ({number})"] = (command, compile_cost(source))
    jobs = compiles | others

    def run(name: str) -> None:
        command, cost = jobs[name]
        ended = scheduler.run(name, ["/bin/sh", "-c", command], cost, cwd=folder)
        if ended.returncode:
            lines = ended.output.strip().splitlines()
            first = next((at for at, line in enumerate(lines) if "error" in line.lower()), 0)
            raise ArchwrightError(f"{name} failed:\n" + "\n".join(lines[first : first + 15]))
        made = folder / _after("-o", command)
        if name in compiles and (depfile := Path(f"{made}.d")).is_file():
            objects.keep(digest_of([tools, command]), read_depfile(read_text(depfile)), made)

    scheduler.expect({name: cost for name, (_, cost) in jobs.items()})
    scheduler.map(run, compiles)
    for name in others:
        run(name)


def compile_cost(source: str) -> Cost:
    return next((cost for name, cost in _COSTS.items() if fnmatchcase(source, name)), _COMPILE)


def _after(option: str, command: str) -> str:
    words = shlex.split(command)
    return words[words.index(option) + 1] if option in words[:-1] else ""
