"""Chooses the engine to rehearse: the one that the user names, else ours, else the official one."""

from contextlib import suppress
from pathlib import Path

from archwright.check.audit.targets import locate
from archwright.core import progress
from archwright.core.errors import InputError
from archwright.core.machine import Cpu, host_cpu
from archwright.environment.layout import find_runtime
from archwright.gpu.arch import parse_arch
from archwright.gpu.catalog import Gpu
from archwright.recipe.catalog import recipes_of, releases
from archwright.recipe.loading import RecipeFile
from archwright.rehearse.engine import Engine, engine_from_pin, engine_from_wheel, engine_in
from archwright.wheels.choose import choose_wheel


def find_engine(
    gpu: Gpu, wheel: str | None = None, venv: Path | None = None, cpu: Cpu | None = None
) -> Engine:
    """`wheel` is a file or a requirement such as `vllm==0.35.0`."""
    if wheel is not None and venv:
        raise InputError("--wheel and --venv each name an engine; give only one")
    if venv:
        engine = engine_in(venv)
    elif wheel is not None:
        engine = _named(wheel, cpu or _usual_cpu(gpu))
    else:
        engine = _installed(gpu, cpu) or _default(gpu, cpu)
    if cpu and engine.cpu != cpu:
        raise InputError(f"that engine is for {engine.cpu}, not for {cpu}")
    return engine


def _named(text: str, cpu: Cpu) -> Engine:
    """A release that we lock needs no question to the index."""
    release = "".join(text.lower().split()).removeprefix("vllm==")
    for file in recipes_of(release) if release in releases() else ():
        if file.recipe.cpu == cpu and (pin := file.lock().official):
            return engine_from_pin(pin)
    return engine_from_wheel(locate(text, cpu))


def _installed(gpu: Gpu, cpu: Cpu | None) -> Engine | None:
    with suppress(InputError):
        runtime = find_runtime()
        record = runtime.record()
        if parse_arch(record.arch).runs_on(gpu.capability) and cpu in (None, record.cpu):
            progress.note(f"using the environment {runtime.folder}")
            return engine_in(runtime.folder)
    return None


def _default(gpu: Gpu, cpu: Cpu | None) -> Engine:
    for file in recipes_of(releases()[0]):
        for each in (cpu,) if cpu else dict.fromkeys((host_cpu(), *gpu.cpus)):
            if file.recipe.target.runs_on(gpu.capability) and (wheel := _built(file, each)):
                return engine_from_wheel(wheel)
    progress.note(f"wheels/ has no wheel for {gpu.id}, so the official one is rehearsed")
    return _named(f"vllm=={releases()[0]}", cpu or _usual_cpu(gpu))


def _built(file: RecipeFile, cpu: Cpu) -> Path | None:
    with suppress(InputError):
        return choose_wheel(file.for_cpu(cpu))
    return None


def _usual_cpu(gpu: Gpu) -> Cpu:
    """This machine's, which needs no emulator, if builds for it have code for the GPU."""
    recipes = (file.recipe for file in recipes_of(releases()[0]))
    served = any(r.cpu == host_cpu() and r.target.runs_on(gpu.capability) for r in recipes)
    return host_cpu() if served or host_cpu() in gpu.cpus else gpu.cpus[0]
