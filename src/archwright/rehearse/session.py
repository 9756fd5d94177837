"""A running virtual GPU, and the variables that put an engine's processes on it."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from archwright.core import process, progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.scheduler import Scheduler, Stopped
from archwright.environment.probes.channel import ProbeEvent
from archwright.environment.probes.start import PACKAGE
from archwright.environment.probing import Events, copy_probes, listening, socket_folder
from archwright.gpu.facts import Driver
from archwright.gpu.hardware import Hardware
from archwright.rehearse.caches import KernelCaches, kernel_caches
from archwright.rehearse.compiling.builder import CompilerError, ModuleBuilder
from archwright.rehearse.compiling.prebuilt import PrebuiltModules
from archwright.rehearse.device.gpu import Device
from archwright.rehearse.device.server import DeviceServer
from archwright.rehearse.device.stand_ins import StandIns, build_stand_ins
from archwright.rehearse.device.trace import Trace
from archwright.rehearse.engine import Engine
from archwright.rehearse.probes.events import (
    COMPILE_ALL_VARIABLE,
    BuildOutcome,
    ModulePassedOver,
    ModuleSought,
    ModuleWanted,
    Note,
    Shortfall,
    Stage,
)
from archwright.rehearse.processes import kill_all, memory_of, spare_memory, started_in
from archwright.rehearse.report import Compile
from archwright.rehearse.variables import toolkit_variables, user_variables
from archwright.store import downloads

WAIT_SECONDS = 3600
"""A FlashInfer module that should take longer than this to compile is passed over."""


@dataclass
class VirtualGpu:
    variables: dict[str, str]
    """Any Python of the engine's environment that is started with these sees only this GPU."""
    server: DeviceServer
    folder: Path
    """For scratch files; it goes with the GPU."""
    caches: KernelCaches
    scheduler: Scheduler
    """Its memory is for the engine and the compilers together."""
    builder: ModuleBuilder
    prebuilt: PrebuiltModules
    events: Events = field(default_factory=Events)
    on_loaded: Callable[[], None] | None = None
    _last_event: float = 0
    _finding: threading.Lock = field(default_factory=threading.Lock)

    @property
    def trace(self) -> Trace:
        return self.server.device.trace

    @property
    def code(self) -> Path:
        """The copy of the probes."""
        return self.folder / "code"

    @property
    def compilers_folder(self) -> Path:
        return Path(self.builder.variables["TMPDIR"])

    @property
    def last_heard(self) -> float:
        """When the engine was last active, or now if it is waiting for us."""
        if self.builder.busy.locked() or self._finding.locked():
            return time.monotonic()
        return max(self._last_event, self.server.last_request)

    def stop(self) -> None:
        """Kill the engine and the compilers that work for it."""
        self.builder.close()
        kill_all(self.folder)
        kill_all(self.compilers_folder)
        while self.builder.busy.locked():
            time.sleep(0.05)
            kill_all(self.compilers_folder)

    def stop_early(self) -> None:
        self.trace.fall_short("the rehearsal was asked to stop after loading")
        self.stop()

    def handle(self, event: ProbeEvent) -> BuildOutcome | str | None:
        self._last_event, new = time.monotonic(), self.events.add(event)
        match event:
            case ModuleSought(name) if self.caches.ordinary:
                return self._find_prebuilt(name)
            case ModuleWanted(ninja):
                return self._build(Path(ninja))
            case Shortfall(reason):
                self.trace.fall_short(reason)
            case Stage(text) if new:
                progress.stage(text)
            case Note(text) if new:
                progress.note(text)
        if isinstance(event, Stage) and event.phase == "starting" and new and self.on_loaded:
            self.on_loaded()
        return None

    def _find_prebuilt(self, name: str) -> str | None:
        with self._finding:
            library = self.prebuilt.library(name)
        self._last_event = time.monotonic()
        if not library:
            return None
        found = Compile(
            compiler="FlashInfer", name=name, files=0, cpu_seconds=0, library=str(library)
        )
        self.builder.modules[name] = found
        return found.library

    def _build(self, ninja: Path) -> BuildOutcome:
        try:
            if self.builder.build(ninja):
                return "built", ""
            self.events.add(ModulePassedOver(ninja.parent.name))
            return "passed-over", ""
        except (CompilerError, Stopped) as error:
            return "failed", error.message
        except (ArchwrightError, OSError) as error:
            self.trace.fall_short(f"FlashInfer's {ninja.parent.name} was not compiled: {error}")
            return "failed", str(error)
        finally:
            self._last_event = time.monotonic()


@contextmanager
def virtual_gpu(
    engine: Engine,
    hardware: Hardware,
    driver: Driver,
    *,
    count: int = 1,
    compile_all: bool = False,
    scheduler: Scheduler | None = None,
    variables: Mapping[str, str] | None = None,
) -> Iterator[VirtualGpu]:
    """`count` GPUs, each with its own memory and with no direct access to another's.

    `variables` are laid over the user's own.
    """
    if driver.branch < hardware.gpu.driver:
        raise InputError(
            f"{hardware.gpu.name} needs driver {hardware.gpu.driver} or later, not {driver.branch}"
        )
    stand_ins = build_stand_ins(engine.site, engine.compiler, engine.cpu)
    chosen = toolkit_variables(engine) | user_variables(variables)
    caches, whole = kernel_caches(engine, hardware, chosen), scheduler or Scheduler()
    server = DeviceServer(Device(hardware, driver, stand_ins.include, count))
    with socket_folder() as folder:

        def budget() -> Scheduler:
            left = whole.memory - sum(map(memory_of, started_in(folder)))
            return Scheduler(whole.jobs, max(1, min(left, spare_memory())))

        (scratch := folder / "compilers").mkdir()
        path = f"{engine.python.parent}:{os.environ.get('PATH', os.defpath)}"
        tools = process.listed_environment(PATH=path, TMPDIR=str(scratch))
        patience = float("inf") if compile_all else WAIT_SECONDS
        builder = ModuleBuilder(engine, caches.flashinfer, budget, tools, patience)
        warm_up = {"VLLM_DEEP_GEMM_WARMUP": "relax" if compile_all else "skip"}
        warm_up[COMPILE_ALL_VARIABLE] = "1" if compile_all else ""
        settings = warm_up | chosen | caches.variables | _own_variables(folder, stand_ins)
        settings["VLLM_TRITON_JIT_WARMUP_NUM_THREADS"] = str(min(4, whole.jobs))
        prebuilt = PrebuiltModules(engine, hardware.gpu.capability)
        gpu = VirtualGpu(settings, server, folder, caches, whole, builder, prebuilt)
        copy_probes(gpu.code, "rehearse/probes")
        (gpu.code / "sitecustomize.py").write_text(f"import {PACKAGE}.rehearse.probes.start\n")
        with server.at(folder / "gpu"), listening(folder, gpu.handle) as address:
            settings |= address | {"PYTHONPATH": str(gpu.code)}
            try:
                yield gpu
            finally:
                gpu.stop()


def _own_variables(folder: Path, stand_ins: StandIns) -> dict[str, str]:
    libraries = stand_ins.libraries
    return {
        "ARCHWRIGHT_GPU_SOCKET": str(folder / "gpu"),
        "ARCHWRIGHT_STAND_INS": ":".join(map(str, libraries)),
        "LD_LIBRARY_PATH": str(stand_ins.folder),
        "TRITON_LIBCUDA_PATH": str(stand_ins.folder),
        "CUTE_DSL_LIBS": ":".join(str(path) for path in libraries if "cute" in path.name),
        # Choices that were kept would hide the kernels that a first start tries.
        "FLASHINFER_AUTOTUNE_CACHE_DIR": str(folder / "tuning"),
        "VLLM_FLASHINFER_AUTOTUNE_CACHE_DIR": str(folder / "tuning"),
        # What the engine compiles by itself, it compiles one file at a time.
        "MAX_JOBS": "1",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "OMP_NUM_THREADS": "1",
        **({"FLASHINFER_NO_DOWNLOAD": "1"} if downloads.is_offline() else {}),
        "HF_HUB_OFFLINE": "1",
        "VLLM_NO_USAGE_STATS": "1",
    }
