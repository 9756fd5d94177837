"""Reports what vLLM's workers do: their stages, their weights and backends, and their errors."""

import errno
import inspect
import traceback
from typing import Any

from ...environment.hook.imports import wrap
from ...environment.probes.channel import report
from . import device
from .events import EngineError, Stage, TooManySequences, WeightsLoaded
from .patching import on_import

_STAGES = {
    "init_device": Stage("loading", "loading"),
    "load_model": None,
    "determine_available_memory": Stage("profiling memory and compiling", "starting"),
    "compile_or_warm_up_model": Stage("warming up and capturing graphs", "starting"),
    "initialize_from_config": None,
    "execute_model": None,
    "sample_tokens": None,
}


def report_error(error: BaseException) -> None:
    chain = [error]
    while (cause := chain[-1].__cause__) and cause not in chain:
        chain.append(cause)
    frames = [frame for each in chain for frame, _ in traceback.walk_tb(each.__traceback__)]
    frames = list(filter(device.is_engine_frame, reversed(frames)))
    kinds = {kind.__name__ for each in chain for kind in type(each).__mro__}
    numbers = (each.errno for each in chain if isinstance(each, OSError) and each.errno)
    report(
        EngineError(
            type=type(chain[-1]).__name__,
            message=str(chain[-1])[:4000],
            stack=tuple(map(device.place_of, frames[:40])),
            kinds=(*sorted(kinds), *(errno.errorcode.get(number, "") for number in numbers)),
            after_reading=any((id(f), f.f_code) in device.readers for f in frames[:3]),
        )
    )


def _report_model(runner: Any) -> None:
    if hasattr(runner, "model_memory_usage"):
        report(WeightsLoaded(int(runner.model_memory_usage)))


def _watch(worker: Any, method: str, stage: Stage | None) -> None:
    @wrap(worker, method)
    def _(original: Any, self: Any, *arguments: Any, **options: Any) -> Any:
        if stage:
            report(stage)
        try:
            result = original(self, *arguments, **options)
        except Exception as error:
            report_error(error)
            raise
        if method == "load_model":
            _report_model(self.model_runner)
        return result


@on_import("vllm.v1.worker.gpu_worker")
def _watch_workers(module: Any) -> None:
    for method, stage in _STAGES.items():
        if hasattr(module.Worker, method):
            _watch(module.Worker, method, stage)


@on_import("vllm.config.compilation")
def _watch_mamba_states(module: Any) -> None:
    if not hasattr(module.CompilationConfig, "resolve_cudagraph_mode_and_sizes"):
        return

    @wrap(module.CompilationConfig, "resolve_cudagraph_mode_and_sizes")
    def _(original: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return original(*arguments, **options)
        except ValueError:
            given = inspect.signature(original).bind(*arguments, **options).arguments
            cache, sequences = given.get("kv_cache_config"), given.get("max_num_reqs") or 0
            if getattr(cache, "has_mamba_layers", False) and cache and sequences > cache.num_blocks:
                report(TooManySequences(cache.num_blocks))
            raise


@on_import("vllm.model_executor.models.registry")
def _inspect_models_in_this_process(module: Any) -> None:
    """vLLM imports itself again in a child to keep CUDA uninitialized, which takes many seconds."""
    module._run_in_subprocess = lambda function: function()
