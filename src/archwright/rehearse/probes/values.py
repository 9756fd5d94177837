"""Supplies the values that kernels would have written, where the engine's Python reads them.

Everything that depends on how a release of vLLM reads them is here.
"""

from typing import Any

from ...environment.hook.imports import wrap
from ...environment.probes.channel import report
from .device import ask
from .events import WeightsTooLarge
from .patching import on_import

_TOKEN = 7


@on_import("vllm.v1.core.sched.scheduler")
def _sample_a_token_after_each_prompt(module: Any) -> None:
    sampling: dict[int, set[str]] = {}

    @wrap(module.Scheduler, "schedule")
    def _schedule(original: Any, scheduler: Any, *arguments: Any, **options: Any) -> Any:
        step = original(scheduler, *arguments, **options)
        requests = (scheduler.requests[name] for name in step.num_scheduled_tokens)
        sampling[id(step)] = {
            request.request_id
            for request in requests
            if request.sampling_params and request.num_computed_tokens >= request.num_tokens
        }
        return step

    @wrap(module.Scheduler, "update_from_output")
    def _update(original: Any, scheduler: Any, step: Any, output: Any, *rest: Any) -> Any:
        names = sampling.pop(id(step), set())
        counts = dict.fromkeys(names, 1)
        if not getattr(scheduler, "num_sampled_tokens_per_step", 1):
            # A diffusion model samples nothing after a prompt, and then gives a whole canvas.
            counts = {name: len(each) for name, each in step.scheduled_spec_decode_tokens.items()}
        if output.req_ids and output.sampled_token_ids:
            output.sampled_token_ids = [[_TOKEN] * counts.get(name, 0) for name in output.req_ids]
        return original(scheduler, step, output, *rest)


@on_import("vllm.model_executor.model_loader.dummy_loader")
def _leave_weights_unwritten(module: Any) -> None:
    """vLLM's own dummy weights have random signs, which loaders refuse in a scale."""
    from .small_tensors import fill_if_small

    def fill_all(model: Any, *arguments: Any, **options: Any) -> None:
        for tensor in model.state_dict().values():
            fill_if_small(tensor)

    if hasattr(module, "initialize_dummy_weights"):
        module.initialize_dummy_weights = fill_all
    module.initialize_single_dummy_weight = fill_if_small

    @wrap(module.DummyModelLoader, "load_model")
    def _lay_out(original: Any, *arguments: Any, **options: Any) -> Any:
        ask("overcommit 1")
        return original(*arguments, **options)

    @wrap(module.DummyModelLoader, "load_weights")
    def _load(original: Any, *arguments: Any, **options: Any) -> Any:
        import torch

        torch.cuda.empty_cache()
        if (room := ask("overcommit 0")[0]) < 0:
            needed = torch.cuda.memory_reserved()
            report(WeightsTooLarge(needed, needed + room))
            raise torch.OutOfMemoryError("the weights do not fit in the GPU's memory")
        return original(*arguments, **options)


@on_import("vllm.v1.worker.gpu_worker")
def _compute_small_values(module: Any) -> None:
    """Loaders test scales, and encoders take their shapes from masks and grids."""
    from .sizes import replace_operators
    from .small_tensors import OnCpuToo

    replace_operators()

    def computed(original: Any, *arguments: Any, **options: Any) -> Any:
        with OnCpuToo():
            return original(*arguments, **options)

    @wrap(module.Worker, "load_model")
    def _(original: Any, worker: Any, *arguments: Any, **options: Any) -> Any:
        result = computed(original, worker, *arguments, **options)
        if hasattr(model := worker.model_runner.get_model(), "embed_multimodal"):
            wrap(model, "embed_multimodal")(computed)
        return result
