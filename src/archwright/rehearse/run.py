"""One rehearsal: a model with one set of arguments, taken through the engine on a virtual GPU."""

import os
import shlex
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from archwright.core import process
from archwright.core.errors import InputError
from archwright.core.files import remove
from archwright.core.scheduler import Scheduler
from archwright.engine.model_files import ModelFiles
from archwright.engine.other_models import with_folders
from archwright.environment.emulation import Emulator
from archwright.environment.hook.memory import RESERVE_VARIABLE
from archwright.environment.hook.startup import REHEARSAL_VARIABLE
from archwright.environment.probing import Probe
from archwright.gpu.facts import Driver
from archwright.gpu.hardware import Hardware
from archwright.rehearse import summary
from archwright.rehearse.checkpoints import find_checkpoints
from archwright.rehearse.emulated import command_for
from archwright.rehearse.engine import Engine
from archwright.rehearse.masking import Masker
from archwright.rehearse.prediction import predict
from archwright.rehearse.probes import events
from archwright.rehearse.report import Rehearsal
from archwright.rehearse.session import VirtualGpu, virtual_gpu
from archwright.rehearse.verdict import judge
from archwright.rehearse.watchdog import Watchdog
from archwright.store import cache
from archwright.wheels.choose import build_command

STALL_SECONDS = 600
"""An engine that reports nothing, calls no GPU and runs no compiler for this long has hung."""
_EMULATION_SLOWDOWN = 12
_ENGINE_VARIABLES = {
    REHEARSAL_VARIABLE: "1",
    RESERVE_VARIABLE: "0",  # A stored environment's hook may know only this.
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",  # As `vllm serve` sets it.
    "VLLM_LOGGING_LEVEL": "INFO",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "PYTHONUNBUFFERED": "1",
    "PYTHONSAFEPATH": "1",
}


@dataclass(frozen=True)
class Case:
    engine: Engine
    model: ModelFiles
    hardware: Hardware
    driver: Driver
    arguments: tuple[str, ...] = ()
    """Of `vllm serve`."""
    compile_all: bool = False
    timeout: float | None = None
    scheduler: Scheduler | None = field(default=None, compare=False)
    """The jobs and the memory for the engine and its compilers; by default, what is available."""
    variables: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The engine's, laid over the user's own."""
    others: Mapping[str, ModelFiles] = field(default_factory=dict, hash=False)
    """The drafts, tokenizers and adapters that `arguments` name. Any that is missing is fetched."""
    on_loaded: Callable[[], None] | None = field(default=None, compare=False)
    """Called once every rank has loaded the model and its draft, and the checks have passed."""
    load_only: bool = False
    """Stop there, with the prediction. A model that loads then gets the verdict `unknown`."""


class RefusedArgumentsError(InputError):
    """vLLM's own parser refuses the arguments."""


def run_once(case: Case, log: Path) -> Rehearsal:
    masked = Masker(case.arguments)
    checkpoints = find_checkpoints(case.model, case.others, case.arguments)
    with virtual_gpu(
        case.engine,
        case.hardware,
        case.driver,
        compile_all=case.compile_all,
        scheduler=case.scheduler,
        variables=case.variables,
    ) as gpu:
        # torch.compile's cache goes by the model's path, so each model always gets the same one.
        folder = gpu.caches.home / f"model-{case.model.digest[:12]}"
        gpu.on_loaded = gpu.stop_early if case.load_only else case.on_loaded
        with cache.exclusive(folder):
            try:
                remove(folder)
                checkpoints.lay_out(copies := _copy_models(case, folder))
                ended = _run_engine(case, gpu, copies, log, masked)
            finally:
                for scratch in (folder, gpu.caches.bytecode / gpu.folder.relative_to("/")):
                    shutil.rmtree(scratch, ignore_errors=True)
    if refused := gpu.events.first(events.BadArguments):
        why = masked(refused.reason)[:600]
        message = f"vLLM {case.engine.version} refuses these arguments: {why}"
        raise RefusedArgumentsError(message, log=log)
    return checkpoints.added_to(_report(case, gpu, ended, log, masked), gpu.events)


def _copy_models(case: Case, folder: Path) -> dict[str, Path]:
    """Each copy keeps the last part of its name, from which vLLM guesses the kind of a draft."""
    copies = {}
    for place, (name, model) in enumerate({case.model.name: case.model, **case.others}.items()):
        last = Path(name.removesuffix("/config.json")).resolve().name
        copies[name] = folder / (f"{place}/{last}" if place else last)
        model.copy_to(copies[name])
    return copies


def _run_engine(
    case: Case, gpu: VirtualGpu, copies: Mapping[str, Path], log: Path, masked: Masker
) -> process.Completed:
    engine, model = case.engine, copies[case.model.name]
    request = {"model": str(model), "arguments": with_folders(case.arguments, copies)}
    probe = Probe("rehearse.probes.main:rehearse", request)
    command = probe.command([engine.python], gpu.code, gpu.folder / "request.json")
    path = f"{engine.python.parent}:{os.environ.get('PATH', os.defpath)}"
    variables = gpu.variables | _ENGINE_VARIABLES | {"PATH": path, "TMPDIR": str(gpu.folder)}
    if not engine.folder.is_relative_to(cache.cache_root()):
        variables["PYTHONPYCACHEPREFIX"] = str(gpu.caches.bytecode)
    if case.compile_all:
        # A graph from torch.compile's caches would not say which of Triton's files it came from.
        inductor = str(gpu.folder / "inductor")
        variables |= {"VLLM_DISABLE_COMPILE_CACHE": "1", "TORCHINDUCTOR_CACHE_DIR": inductor}
    patience = STALL_SECONDS * (1 if Emulator(engine.cpu).native else _EMULATION_SLOWDOWN)
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("w", buffering=1, encoding="utf-8") as stream, Watchdog(gpu, patience).watching():
        stream.write(f"$ {shlex.join(['vllm', 'serve', str(model), *masked.arguments])}\n")
        ended = process.run(
            command_for(engine.cpu, command),
            env=process.listed_environment(**variables),
            timeout=case.timeout,
            check=False,
            on_line=lambda line: stream.writelines([masked(line)]),
        )
    return replace(ended, output=log.read_text(encoding="utf-8"))


def _report(
    case: Case, gpu: VirtualGpu, ended: process.Completed, log: Path, masked: Masker
) -> Rehearsal:
    trace, seen, output = gpu.trace, gpu.events, ended.output
    stopped = f"ran past {case.timeout:g} s" if ended.timed_out else None
    modules = list(gpu.builder.modules.values())
    if not gpu.caches.ordinary:
        modules = [module.model_copy(update={"library": None}) for module in modules]
    judged = judge(
        trace,
        seen,
        modules,
        stopped=stopped or f"ended with status {ended.returncode}",
        build=build_command(case.hardware.gpu.id, case.engine.version.partition("+")[0]),
        output=output,
    )
    compiles = (*modules, *summary.other_compiles(trace, seen))
    unchecked = list(summary.unchecked_in(trace, seen, compiles, case.compile_all))
    if case.engine.cpu not in (cpus := case.hardware.gpu.cpus):
        unchecked.append(f"The {cpus[0]} build, which this GPU's machine would run.")
    stages, options = seen.of(events.Stage), seen.first(events.EngineOptions)
    phase: events.Phase = stages[-1].phase if stages else "configuring"
    used = [
        *(Path(entry.path) for entry in seen.of(events.TritonFolder)),
        *(file.parent for file in trace.files),
    ]
    return Rehearsal(
        verdict=judged.verdict,
        error=judged.error and masked(judged.error),
        fix=judged.fix and masked(judged.fix),
        failed_while=None if judged.verdict == "runs" else phase,
        model=case.model.name,
        gpu=case.hardware.id,
        gpu_name=case.hardware.card.name,
        ranks=summary.ranks_in(seen),
        driver=case.driver.branch,
        engine=case.engine.version,
        on=Emulator(case.engine.cpu).name,
        arguments=masked.arguments,
        stages=tuple(stage.name for stage in stages),
        **summary.memory_in(seen, output),
        **predict(seen, case.hardware, summary.ranks_in(seen), case.arguments),
        backends=summary.backends_in(output),
        kernels=summary.kernels_in(trace, judged),
        layers=summary.plain_layers_in(seen),
        compiles=compiles,
        unchecked=tuple(unchecked),
        log=str(log),
        cpu_seconds=round(ended.cpu_seconds + gpu.builder.cpu_seconds, 1),
        peak_bytes=ended.peak_bytes,
        failed_in=tuple(tuple(map(masked, places)) for places in judged.failed_in),
        choices={
            name: values
            for name, values in (options.choices if options else {}).items()
            if name.endswith("-backend")
        },
        cache_files=gpu.caches.files_in(used) if case.compile_all else {},
    )
