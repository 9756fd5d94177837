"""Reports what a first start compiles, and spares a rehearsal the compiles that take too long."""

import os
from collections.abc import Iterator
from typing import Any

from .channel import engine_stack, report
from .patching import on_import, wrap

_SECONDS_PER_FILE = 80
"""About what one of FlashInfer's CUDA files takes, on one core."""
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


@on_import("flashinfer.jit.core")
def _skip_long_compiles(module: Any) -> None:
    @wrap(module.JitSpec, "build_and_load")
    def _(original: Any, spec: Any, *arguments: Any, **options: Any) -> Any:
        if not hasattr(spec, "sources") or spec.is_aot:
            return original(spec, *arguments, **options)
        files = len(spec.sources)
        seconds = files * _SECONDS_PER_FILE
        at_hand = spec.jit_library_path.exists()
        checked = at_hand or seconds <= float(os.environ["ARCHWRIGHT_COMPILE_SECONDS"])
        found = {"name": spec.name, "files": files, "cpu_seconds": seconds, "checked": checked}
        report("flashinfer", found | {"library": str(spec.jit_library_path) if checked else None})
        if not checked:
            return NotCompiled()
        if not at_hand:
            report("note", f"compiling FlashInfer's {spec.name[:60]}")
        return original(spec, *arguments, **options)


@on_import("flashinfer.jit.cubin_loader")
def _stop_at_a_failed_download(module: Any) -> None:
    """That this machine cannot reach FlashInfer's prebuilt kernels says nothing of the GPU."""

    @wrap(module, "download_file")
    def _(original: Any, source: str, *arguments: Any, **options: Any) -> Any:
        if (done := original(source, *arguments, **options | {"retries": 1})) is False:
            reason = f"FlashInfer could not download its prebuilt {source.rpartition('/')[2]}"
            report("not-downloaded", engine_stack())
            report("shortfall", f"{reason}, which this backend needs")
            raise ConnectionError(reason)
        return done


@on_import("triton.compiler.compiler")
def _watch_triton(module: Any) -> None:
    @wrap(module.CompiledKernel, "__init__")
    def _compiled(original: Any, kernel: Any, *arguments: Any, **options: Any) -> None:
        original(kernel, *arguments, **options)
        report("triton", f"{kernel.name} {kernel.hash}")

    @wrap(module.CompiledKernel, "_init_handles")
    def _load(original: Any, kernel: Any) -> None:
        try:
            original(kernel)
        except module.OutOfResources as error:
            report("too-large-kernel", {"name": kernel.name, "message": str(error)})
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
            report("untuned", f"{tuner.base_fn.__name__} {options['config']}")
            return _UNTIMED
        timings = original(tuner, *arguments, **options)
        if timings[0] != _UNTIMED[0]:
            chosen.add(id(tuner))
        return timings
