"""Changes compile commands so that each gives machine code for the GPU, whatever CMake asked for.

The source is still compiled as the architecture that the project chose, so its tests of
`__CUDA_ARCH__` select what its authors meant. Only the last step, ptxas, is pointed at our GPU:
this is the work that the driver would otherwise do at first use.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial

from archwright.gpu.arch import Arch
from archwright.plan.gencode import with_code
from archwright.plan.guards import read_guards
from archwright.plan.preprocess import PreprocessError, Sources, read_sources
from archwright.plan.project import ConfiguredProject
from archwright.plan.unit import Unit


def native_units(project: ConfiguredProject) -> tuple[Unit, ...]:
    """The project's units. One that is already right for the GPU keeps its command."""
    with read_sources(project) as sources, ThreadPoolExecutor(2) as pool:
        units = (assembled(unit, project.arch) for unit in project.units)
        return tuple(pool.map(partial(_past_guards, project, sources), units))


def has_machine_code(unit: Unit, gpu: Arch) -> bool:
    """Whether the unit has the code that was asked for. Plain code serves a whole family too."""
    return gpu in unit.sass or (gpu.suffix != "a" and Arch(*gpu.capability) in unit.sass)


def assembled(unit: Unit, gpu: Arch) -> Unit:
    """The unit with a command that assembles the best PTX which it names for `gpu`."""
    if not unit.is_cuda or has_machine_code(unit, gpu):
        return unit
    written = [code.virtual for code in unit.codes]
    fitting = [
        arch
        for arch in written
        if arch.ptx_runs_on(gpu.capability) and (arch.suffix != "a" or gpu.suffix == "a")
    ]
    if fitting:
        return _changed(unit, max(fitting), gpu)
    # The PTX for 12.0a cannot be assembled for 12.1, but its source is meant for that generation.
    if not written or any(arch.major == gpu.major and arch.minor < gpu.minor for arch in written):
        return _changed(unit, gpu, gpu)
    return unit


def _past_guards(project: ConfiguredProject, sources: Sources, unit: Unit) -> Unit:
    """Compile the unit as its family, if that brings a kernel back and loses none."""
    gpu = project.arch
    if not gpu.minor or unit.compiled_as(gpu) != gpu:
        return unit
    with suppress(PreprocessError):
        guards = read_guards(project, sources, unit)
        if any(guard.admits for guard in guards):
            other = _changed(unit, Arch(gpu.major, 0, gpu.suffix and "f"), gpu)
            dead = {guard.place for guard in read_guards(project, sources, other)}
            if dead <= {guard.place for guard in guards if not guard.admits}:
                return other
    return unit


def _changed(unit: Unit, virtual: Arch, gpu: Arch) -> Unit:
    # nvcc makes a family's code only from a family's PTX. Plain code runs on the same GPUs.
    real = Arch(*gpu.capability) if gpu.suffix == "f" and virtual.suffix != "f" else gpu
    return replace(unit, argv=with_code(unit.argv, virtual, real), asked=unit.asked or unit.code)
