"""Compiles modules of FlashInfer that need no model, without a GPU, real or virtual."""

from collections.abc import Sequence
from pathlib import Path

from archwright.core import process, progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.scheduler import Scheduler
from archwright.environment.emulation import Emulator
from archwright.environment.layout import Runtime
from archwright.environment.probes.channel import Returned
from archwright.environment.probing import Probe, run_probe
from archwright.rehearse.caches import flashinfer_workspace
from archwright.rehearse.compiling.builder import ModuleBuilder
from archwright.rehearse.compiling.tools import tools_for
from archwright.rehearse.engine import Engine
from archwright.store import cache


def compile_generated(
    engine: Engine, arch: str, generators: Sequence[str], scheduler: Scheduler
) -> list[Path]:
    """The library of each generator, such as `flashinfer.jit.sampling:gen_sampling_module`.

    `engine` is an environment that archwright made. Modules that it has are left out.
    """
    runtime, emulator = Runtime(engine.folder), Emulator(engine.cpu)
    if not (runtime.compiler / "g++").exists():
        raise InputError("the recipe locks no run-time compiler, so nothing can be compiled")
    workspace = flashinfer_workspace(engine, f"ahead-{arch}")
    variables = {
        # FlashInfer asks nvcc for its version, and an emulated Python cannot start its own.
        "ARCHWRIGHT_KEEP": "CUDA_HOME",
        "CUDA_HOME": tools_for(engine).swaps.get(str(runtime.cuda_home), str(runtime.cuda_home)),
        "CUDA_VISIBLE_DEVICES": "",
        "FLASHINFER_CUDA_ARCH_LIST": arch,
        "FLASHINFER_WORKSPACE_BASE": str(workspace),
    }
    probe = Probe("rehearse.probes.generators:write_ninja_files", {"names": list(generators)})
    with cache.exclusive(workspace):
        with progress.step(f"Asking FlashInfer what to compile ({emulator.name})"):
            ended, events = run_probe(
                [engine.python, "-I"], probe, env=variables, emulator=emulator
            )
        if not (answer := events.first(Returned)):
            raise ArchwrightError(f"FlashInfer wrote no build files:\n{ended.output[-1500:]}")
        if not (
            missing := [n for n in map(Path, answer.value) if n.parent.name not in engine.warmed]
        ):
            return []
        builder = ModuleBuilder(engine, workspace, lambda: scheduler, process.listed_environment())
        with progress.step(f"Compiling FlashInfer's modules for {arch}"):
            return [*filter(None, map(builder.build, missing))]
