"""Chooses the engine to rehearse: the one that the user names, else ours, else the official one."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from archwright.core import progress
from archwright.core.errors import InputError
from archwright.core.machine import Cpu, host_cpu
from archwright.environment.find import known_runtimes
from archwright.gpu.target import Target
from archwright.recipe.catalog import recipes_of, releases
from archwright.rehearse.engine import Engine, engine_from_wheel, engine_in
from archwright.wheels.choose import NoWheelError, WheelQuery, choose_wheel
from archwright.wheels.named import official_wheel


def find_engine(target: Target, query: WheelQuery, venv: Path | None = None) -> Engine:
    if venv and (query.wheel is not None or query.engine):
        raise InputError("--venv names an engine, as --wheel and --engine do; give only one")
    if venv:
        engine = engine_in(venv)
    elif query.wheel is not None:
        engine = engine_from_wheel(choose_wheel(query, replace(target, cpu=_usual_cpu(target))))
    elif known := known_runtimes(target, query.release):
        progress.note(f"using the environment {known[0].folder}")
        engine = engine_in(known[0].folder)
    else:
        engine = _ours_or_official(target, query)
    if target.cpu and not target.installed and engine.cpu != target.cpu:
        raise InputError(f"that engine is for {engine.cpu}, not for {target.cpu}")
    return engine


def _ours_or_official(target: Target, query: WheelQuery) -> Engine:
    for cpu in [target.cpu] if target.cpu else dict.fromkeys((host_cpu(), *target.cpus)):
        with suppress(NoWheelError):
            return engine_from_wheel(choose_wheel(query, replace(target, cpu=cpu)))
    progress.note(f"wheels/ has no wheel for {target.gpu.id}, so the official one is rehearsed")
    return engine_from_wheel(official_wheel(query.release or releases()[0], _usual_cpu(target)))


def _usual_cpu(target: Target) -> Cpu:
    """This machine's, which needs no emulator, if builds for it have code for the GPU."""
    if target.cpu:
        return target.cpu
    gpu, recipes = target.gpu, (file.recipe for file in recipes_of(releases()[0]))
    served = any(r.cpu == host_cpu() and r.target.runs_on(gpu.capability) for r in recipes)
    return host_cpu() if served or host_cpu() in gpu.cpus else gpu.cpus[0]
