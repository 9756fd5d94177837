"""One rehearsal: a model with one set of arguments, taken through the engine on a virtual GPU."""

import os
import shutil
import signal
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from archwright.core import process
from archwright.core.errors import InputError
from archwright.core.files import remove
from archwright.core.secrets import mask
from archwright.engine.model_files import ModelFiles
from archwright.environment.emulation import Emulator
from archwright.gpu.facts import Driver
from archwright.gpu.hardware import Hardware
from archwright.rehearse import summary
from archwright.rehearse.emulated import command_for
from archwright.rehearse.engine import Engine
from archwright.rehearse.report import Rehearsal
from archwright.rehearse.session import (
    EMULATION_SLOWDOWN,
    PROBES,
    VirtualGpu,
    kernel_cache,
    virtual_gpu,
)
from archwright.rehearse.trace import Trace
from archwright.rehearse.verdict import judge
from archwright.store import cache

STALL_SECONDS = 600
"""An engine that prints nothing, calls no GPU and runs no compiler for this long has hung."""
_COMPILERS = {"nvcc", "cicc", "ptxas", "cc1plus"}
_ENGINE_VARIABLES = {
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


class _Watchdog:
    def __init__(self, gpu: VirtualGpu, patience: float) -> None:
        self.fired = False
        self.done = threading.Event()
        self._gpu, self._patience, self._active = gpu, patience, time.monotonic()
        threading.Thread(target=self._watch, daemon=True).start()

    def note_activity(self, line: str = "") -> None:
        # vLLM repeats this while it waits for a worker that has hung.
        if "No available shared memory broadcast block" not in line:
            self._active = time.monotonic()

    def _watch(self) -> None:
        while not self.done.wait(min(5, self._patience)):
            if pid := self._gpu.trace.first("process"):
                with suppress(psutil.Error, ProcessLookupError):
                    if any(c.name() in _COMPILERS for c in psutil.Process(pid).children(True)):
                        self.note_activity()
                    latest = max(self._active, self._gpu.server.last_request)
                    if time.monotonic() - latest > self._patience:
                        self.fired = True
                        os.kill(pid, signal.SIGKILL)


def run_once(case: Case, log: Path) -> Rehearsal:
    engine, emulator = case.engine, Emulator(case.engine.cpu)
    # torch.compile's cache goes by the model's path, so each model always gets the same one.
    folder = kernel_cache(engine, case.hardware) / f"model-{case.model.digest[:12]}"
    copy = folder / Path(case.model.name.removesuffix("/config.json")).resolve().name
    patience = STALL_SECONDS * (1 if emulator.native else EMULATION_SLOWDOWN)
    with (
        cache.exclusive(folder),
        virtual_gpu(engine, case.hardware, case.driver, compile_all=case.compile_all) as gpu,
    ):
        remove(folder)
        remove(log)
        case.model.copy_to(copy)
        command: process.Argv = [engine.python, "-m", PROBES, copy, *case.arguments]
        watchdog = _Watchdog(gpu, patience)
        try:
            ended = process.run(
                command_for(engine.cpu, command),
                env=process.listed_environment(**gpu.variables | _variables(engine, gpu)),
                log=log,
                timeout=case.timeout,
                check=False,
                on_line=watchdog.note_activity,
            )
        finally:
            watchdog.done.set()
            shutil.rmtree(folder, ignore_errors=True)
    if (usage := gpu.trace.first("usage")) is not None:
        why = usage or ended.output.strip().rpartition("error: ")[2][:600]
        raise InputError(f"vLLM {engine.version} refuses these arguments: {mask(why)}", log=log)
    stopped = f"ended with status {ended.returncode}"
    if watchdog.fired or ended.timed_out:
        stopped = f"hung for {patience} s" if watchdog.fired else f"ran past {case.timeout:g} s"
    return _report(case, gpu.trace, ended, stopped, log)


def _variables(engine: Engine, gpu: VirtualGpu) -> dict[str, str]:
    path = f"{engine.python.parent}:{os.environ.get('PATH', os.defpath)}"
    toolkit = {name: os.environ[name] for name in ("CUDA_HOME", "CC", "CXX") if name in os.environ}
    return {**toolkit, **_ENGINE_VARIABLES, "PATH": path, "TMPDIR": str(gpu.folder)}


def _report(
    case: Case, trace: Trace, ended: process.Completed, stopped: str, log: Path
) -> Rehearsal:
    output = ended.output
    judged = judge(trace, case.hardware.gpu.id, output, stopped)
    compiles = summary.compiles_in(trace)
    ranks, context = trace.first("ranks") or 1, trace.first("context")
    weights = max(trace.events["weights"] or [(trace.first("too-large") or {}).get("needed", 0)])
    tokens = summary.last_number(r"KV cache size: ([\d,]+) tokens", output)
    longest = summary.last_number(r"estimated maximum model length is (\d+)", output)
    if context:
        longest = max(context["served"], min(context["model"], tokens or 0))
    memory = r"(?:Available KV cache memory: |KV cache blocks \()([\d.]+) GiB"
    options = trace.first("options") or {}
    unchecked = list(summary.unchecked_in(trace, compiles, ranks, case.compile_all))
    if case.engine.cpu not in (cpus := case.hardware.gpu.cpus):
        unchecked.append(f"The {cpus[0]} build, which this GPU's machine would run.")
    return Rehearsal(
        verdict=judged.verdict,
        error=judged.error and mask(judged.error),
        fix=judged.fix,
        model=case.model.name,
        gpu=case.hardware.id,
        gpu_name=case.hardware.card.name,
        ranks=ranks,
        driver=case.driver.branch,
        engine=case.engine.version,
        on=Emulator(case.engine.cpu).name,
        arguments=case.arguments,
        stages=tuple(trace.events["stage"]),
        weights_gib=round(weights / 2**30, 3) if weights else None,
        kv_cache_gib=summary.last_number(memory, output),
        kv_cache_tokens=int(tokens) if tokens else None,
        longest_context=int(longest) if longest else None,
        backends=summary.backends_in(output),
        kernels=summary.kernels_in(trace, judged.faults, judged.error),
        compiles=compiles,
        unchecked=tuple(unchecked),
        log=str(log),
        cpu_seconds=round(ended.cpu_seconds, 1),
        peak_bytes=ended.peak_bytes,
        failed_in=judged.failed_in,
        choices={name: values for name, values in options.items() if name.endswith("-backend")},
    )
