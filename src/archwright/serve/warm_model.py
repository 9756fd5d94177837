"""Compiles what one model needs by starting it on a virtual GPU."""

import json
from pathlib import Path

from archwright.core import process, progress
from archwright.core.errors import ArchwrightError
from archwright.core.files import digest_of, remove
from archwright.core.scheduler import Scheduler
from archwright.engine.arguments import engine_arguments
from archwright.engine.facts import short_name
from archwright.engine.hub import small_files
from archwright.engine.rules import profiles_of
from archwright.environment.layout import Runtime, locked
from archwright.environment.warm_archive import CACHES, kernel_name, unpack_warm, write_warm
from archwright.gpu.facts import facts
from archwright.gpu.hardware import Hardware
from archwright.rehearse import engine_in, virtual_gpu
from archwright.rehearse.emulated import command_for
from archwright.rehearse.session import PROBES
from archwright.rehearse.verdict import judge
from archwright.serve.precompile import compile_module
from archwright.serve.request import Request
from archwright.serve.warm import Warmed
from archwright.store import cache

_RECORD = Path(__file__).with_name("probes") / "flashinfer_record.py"
_MOST_STARTS = 4


def warm_model(
    runtime: Runtime, request: Request, hardware: Hardware, archive: Path, scheduler: Scheduler
) -> Warmed:
    """Write `archive` and add it to `runtime`.

    A module that is missing may hide the next, so the model is started until it asks for no more.
    """
    manifest, release = runtime.manifest(), locked(runtime)[0].engine
    avoided = [rule.until_warm for rule in profiles_of(release).settings if rule.until_warm]
    model = small_files(request.model, request.options)
    arguments = engine_arguments(request.plan(release, hardware.gpu, avoided).arguments[2:])
    files = {kernel_name(file): file for file in runtime.warmed.values()}
    # The object cache goes by a command's paths, so an environment always has the same folder.
    work = cache.area("work") / f"warm-{digest_of(str(runtime.folder))[:16]}"
    copy = work / "model" / short_name(model.folder.resolve())
    with cache.exclusive(work):
        try:
            remove(work)
            model.copy_to(copy)
            for _ in range(_MOST_STARTS):
                with progress.step(f"Starting {request.model} on a virtual {hardware.gpu.name}"):
                    wanted = _start(runtime, hardware, (str(copy), *arguments), work)
                built = [compile_module(runtime, *module, scheduler) for module in wanted]
                files |= {kernel_name(file): file for file in built}
                kernels = tuple(sorted(Path(name).stem for name in files))
                caches = _compiled_kernels(work)
                write_warm(archive, manifest, files | caches, (short_name(request.model),), None)
                unpack_warm(archive, runtime, manifest)
                if not wanted:
                    return Warmed(archive, kernels, len(caches), {})
        finally:
            remove(work)
    raise ArchwrightError(f"FlashInfer still asks for {wanted[0][1].stem}, which was compiled")


def _start(
    runtime: Runtime, hardware: Hardware, arguments: tuple[str, ...], work: Path
) -> list[tuple[Path, Path]]:
    """The ninja file and the library of each FlashInfer module that is missing."""
    engine, result = engine_in(runtime.folder), work / "modules.jsonl"
    log = cache.area("logs") / f"{work.name}.log"
    remove(log)
    result.write_text("")
    with virtual_gpu(engine, hardware, facts().drivers[-1], compile_all=True) as gpu:
        places = (*CACHES, "FLASHINFER_WORKSPACE_BASE", "TORCHINDUCTOR_CACHE_DIR")
        variables = gpu.variables | {name: str(work / name) for name in places}
        variables |= {
            "ARCHWRIGHT_COMPILE_SECONDS": "0",
            "FLASHINFER_CUDA_ARCH_LIST": runtime.record().arch,
            "GLOO_SOCKET_IFNAME": "lo",
            "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
            "VLLM_HOST_IP": "127.0.0.1",
        }
        command = command_for(
            engine.cpu, [engine.python, "-P", _RECORD, result, PROBES, *arguments]
        )
        ended = process.run(
            command, env=process.listed_environment(**variables), log=log, check=False
        )
    modules = map(json.loads, dict.fromkeys(result.read_text().splitlines()))
    wanted = [(Path(module["ninja"]), Path(module["library"])) for module in modules]
    stopped = f"ended with status {ended.returncode}"
    judged = judge(gpu.trace, hardware.gpu.id, ended.output, stopped)
    if judged.verdict != "runs" and not (wanted and judged.verdict == "unknown"):
        raise ArchwrightError(f"the model did not start: {judged.error}", fix=judged.fix, log=log)
    return wanted


def _compiled_kernels(work: Path) -> dict[str, Path]:
    """Triton's and DeepGEMM's. Virtual timings are false, so no autotuner's choice is kept."""
    found = [*work.glob("TRITON_CACHE_DIR/*/*"), *work.glob("VLLM_CACHE_ROOT/deep_gemm/**/*")]
    return {
        f"caches/{file.relative_to(work)}": file
        for file in found
        if file.is_file() and not file.name.endswith((".autotune.json", ".best_config", "lock"))
    }
