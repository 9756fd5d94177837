"""Reports what a first start compiles, and has archwright run FlashInfer's compilers."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...environment.hook.imports import wrap
from ...environment.hook.parts import compile_in_parts
from ...environment.probes.channel import report
from .device import engine_stack
from .events import (
    COMPILE_ALL_VARIABLE,
    DownloadFailed,
    KernelTooLarge,
    ModuleSought,
    ModuleWanted,
    Shortfall,
    TritonFolder,
    TritonKernel,
    WarmUpSkipped,
)
from .patching import on_import

_UNTIMED = [float("inf")] * 3


class NotCompiled:
    """Takes the place of a FlashInfer module, and of whatever its functions return."""

    def __getattr__(self, name: str) -> "NotCompiled":
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *arguments: Any, **options: Any) -> "NotCompiled":
        return self

    def __getitem__(self, key: Any) -> "NotCompiled":
        return self

    def __iter__(self) -> Iterator[Any]:
        return iter(())

    def __index__(self) -> int:
        return 1


class PassedOverError(Exception):
    """archwright has not compiled the module."""


@on_import("flashinfer.jit.core")
def _leave_compiling_to_archwright(module: Any) -> None:
    compile_in_parts(module)

    @wrap(module, "run_ninja")
    def _build(original: Any, folder: Path, ninja: Path, *rest: Any, **options: Any) -> None:
        outcome, output = report(ModuleWanted(str(ninja)))
        if outcome == "passed-over":
            raise PassedOverError(ninja.parent.name)
        if outcome == "failed":
            raise RuntimeError(f"Ninja build failed: {output}")

    @wrap(module, "build_jit_specs")
    def _build_later(original: Any, *arguments: Any, **options: Any) -> None:
        """Each module is built when it is loaded."""

    @wrap(module.JitSpec, "build_and_load")
    def _load(original: Any, spec: Any, *arguments: Any, **options: Any) -> Any:
        lacking = hasattr(spec, "sources") and not spec.is_aot
        if lacking and (prebuilt := report(ModuleSought(spec.name))):
            return spec.load(Path(prebuilt))
        try:
            return original(spec, *arguments, **options)
        except PassedOverError:
            return NotCompiled()


@on_import("vllm.model_executor.warmup.jit_warmup")
def _compile_only_what_is_launched(module: Any) -> None:
    """vLLM compiles every variant of a kernel ahead. One that is not launched cannot be judged."""
    if os.environ.get(COMPILE_ALL_VARIABLE) or not hasattr(module, "JitWarmupRegistry"):
        return

    @wrap(module.JitWarmupRegistry, "warmup")
    def _(original: Any, *arguments: Any, **options: Any) -> None:
        report(WarmUpSkipped())


@on_import("flashinfer.jit.cubin_loader")
def _stop_at_a_failed_download(module: Any) -> None:
    """That this machine cannot reach FlashInfer's prebuilt kernels says nothing of the GPU."""

    @wrap(module, "download_file")
    def _(original: Any, source: str, *arguments: Any, **options: Any) -> Any:
        if (done := original(source, *arguments, **options | {"retries": 1})) is False:
            reason = f"FlashInfer could not download its prebuilt {source.rpartition('/')[2]}"
            report(DownloadFailed(tuple(engine_stack())))
            report(Shortfall(f"{reason}, which this backend needs"))
            raise ConnectionError(reason)
        return done


@on_import("triton.runtime.cache")
def _watch_tritons_cache(module: Any) -> None:
    @wrap(module.FileCacheManager, "__init__")
    def _(original: Any, entry: Any, *arguments: Any, **options: Any) -> None:
        original(entry, *arguments, **options)
        report(TritonFolder(entry.cache_dir))


@on_import("triton.compiler.compiler")
def _watch_triton(module: Any) -> None:
    @wrap(module.CompiledKernel, "__init__")
    def _compiled(original: Any, kernel: Any, *arguments: Any, **options: Any) -> None:
        original(kernel, *arguments, **options)
        report(TritonKernel(kernel.name, kernel.hash))

    @wrap(module.CompiledKernel, "_init_handles")
    def _load(original: Any, kernel: Any) -> None:
        try:
            original(kernel)
        except module.OutOfResources as error:
            report(KernelTooLarge(kernel.name, str(error)))
            raise


@on_import("triton.runtime.autotuner")
def _take_the_first_configuration_that_fits(module: Any) -> None:
    """Timings are false, so compiling the others would show nothing."""
    chosen: set[int] = set()

    @wrap(module.Autotuner, "run")
    def _run(original: Any, tuner: Any, *arguments: Any, **options: Any) -> Any:
        chosen.discard(id(tuner))
        return original(tuner, *arguments, **options)

    @wrap(module.Autotuner, "_bench")
    def _bench(original: Any, tuner: Any, *arguments: Any, **options: Any) -> Any:
        if id(tuner) in chosen:
            report(TritonKernel(tuner.base_fn.__name__, str(options["config"]), compiled=False))
            return _UNTIMED
        timings = original(tuner, *arguments, **options)
        if timings[0] != _UNTIMED[0]:
            chosen.add(id(tuner))
        return timings
