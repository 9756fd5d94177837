"""Starts vLLM as `vllm serve` would, and sends it requests. This works on a real GPU too."""

from collections.abc import Iterator, Sequence
from typing import Any

from .front_end import check_server_arguments

_TOKENS = 4
_MOST_STEPS = 200
_LENGTHS = (5, 70, 200)


class StuckError(Exception):
    """The rehearsal could not take its requests to their end."""


def serve_parser() -> Any:
    from vllm.entrypoints.cli.serve import make_arg_parser

    try:
        from vllm.utils.argparse_utils import FlexibleArgumentParser
    except ImportError:
        from vllm.utils import FlexibleArgumentParser
    return make_arg_parser(FlexibleArgumentParser(prog="vllm serve"))


def parse(parser: Any, model: str, arguments: Sequence[str]) -> Any:
    """All ranks run on this machine, each on a GPU of its own."""
    from vllm.entrypoints.cli.serve import validate_parsed_serve_args

    parsed = parser.parse_args([model, *arguments])
    validate_parsed_serve_args(parsed)
    parsed.model = model
    check_server_arguments(parsed)
    parsed.load_format, parsed.model_loader_extra_config = "dummy", {}
    parsed.nnodes, parsed.node_rank, parsed.distributed_executor_backend = 1, 0, None
    return parsed


def start(parsed: Any) -> Any:
    from vllm import EngineArgs
    from vllm.usage.usage_lib import UsageContext
    from vllm.v1.engine.llm_engine import LLMEngine

    arguments = EngineArgs.from_cli_args(parsed)
    arguments.disable_log_stats = True
    if hasattr(arguments.compilation_config, "cache_dir"):
        arguments.compilation_config.cache_dir = ""
    return LLMEngine.from_engine_args(arguments, UsageContext.OPENAI_API_SERVER)


def _text(length: int, first: int) -> dict[str, Any]:
    return {"prompt_token_ids": [first, *(20 + place % 200 for place in range(length - 1))]}


def _image_prompt(engine: Any) -> dict[str, Any] | None:
    from PIL import Image
    from vllm.multimodal import MULTIMODAL_REGISTRY

    config = engine.vllm_config.model_config
    if not config.is_multimodal_model or not config.multimodal_config.get_limit_per_prompt("image"):
        return None
    processor = MULTIMODAL_REGISTRY.create_processor(config)
    if "image" not in processor.info.get_supported_mm_limits():
        return None
    text = processor.dummy_inputs.get_dummy_text({"image": 1})
    tokens = processor.info.get_tokenizer().encode(f"{text} What is this?")
    image = Image.new("RGB", (320, 256), "red")
    return {"prompt_token_ids": tokens, "multi_modal_data": {"image": image}}


def batches(engine: Any) -> Iterator[tuple[str, list[tuple[Any, Any]]]]:
    """Named batches of prompts with their parameters, which between them take the usual paths."""
    from vllm import PoolingParams, SamplingParams

    config = engine.vllm_config
    room = config.model_config.max_model_len - _TOKENS
    # The last is prefilled in two chunks.
    lengths = (*_LENGTHS, config.scheduler_config.max_num_batched_tokens + 50)
    prompts = [_text(min(length, room), 10 + place) for place, length in enumerate(lengths)]

    def parameters(**options: Any) -> Any:
        if config.model_config.runner_type == "pooling":
            return PoolingParams(task=engine.get_supported_tasks()[0])
        return SamplingParams(
            **{"max_tokens": _TOKENS} | options, ignore_eos=True, detokenize=False
        )

    yield "prefill and decode", [(prompts[0], parameters(temperature=0))]
    yield "prefill and decode", [(prompt, parameters(temperature=0)) for prompt in prompts]
    sampled = (parameters(top_k=5), parameters(top_p=0.9), parameters(top_k=20, top_p=0.8))
    yield "sampling", list(zip(prompts, sampled, strict=False))
    yield "sampling", [(prompts[0], parameters()), (prompts[1], parameters(temperature=0))]
    if image := _image_prompt(engine):
        yield "an image", [(image, parameters(temperature=0))]
    limits = config.scheduler_config
    # The first must still be decoding when the last has been let in.
    tokens = min(_TOKENS + 4 * limits.max_num_seqs // limits.max_num_batched_tokens, room)
    full = [parameters(max_tokens=tokens, top_p=0.9) for _ in range(limits.max_num_seqs)]
    yield "a full batch", [(_text(2, 10 + n % 200), each) for n, each in enumerate(full)]
    if room > lengths[-1]:
        longest = (_text(room, 9), parameters(temperature=0))
        try:
            _pretend_to_prefill(engine, *longest)
        except Exception as error:
            raise StuckError("the scheduler does not run without the model") from error
        yield "the longest context", [longest, (prompts[1], parameters(temperature=0))]


def _pretend_to_prefill(engine: Any, prompt: dict[str, Any], parameters: Any) -> None:
    """Put all but the end of `prompt` into the prefix cache, by running only the scheduler.

    The model then sees the longest context in a few steps. Without that cache, it takes them all.
    """
    from vllm.v1.outputs import ModelRunnerOutput

    config, scheduler = engine.vllm_config, engine.engine_core.engine_core.scheduler
    if not config.cache_config.enable_prefix_caching or scheduler.connector:
        return
    for _ in range(_MOST_STEPS):
        if scheduler.has_requests():
            engine.step()  # The workers learn that the earlier requests have ended.
    end = len(prompt["prompt_token_ids"]) - 2 * config.scheduler_config.max_num_batched_tokens
    engine.add_request("ahead", prompt, parameters)
    (request,) = scheduler.requests.values()
    name = request.request_id
    while request.num_computed_tokens < end and (step := scheduler.schedule()).num_scheduled_tokens:
        scheduler.update_from_output(step, ModelRunnerOutput([name], {name: 0}))
    engine.abort_request(["ahead"])


def finish(engine: Any, batch: list[tuple[Any, Any]]) -> None:
    for place, (prompt, parameters) in enumerate(batch):
        engine.add_request(str(place), prompt, parameters)
    tokens = sum(len(prompt["prompt_token_ids"]) for prompt, _ in batch)
    chunk = engine.vllm_config.scheduler_config.max_num_batched_tokens
    steps = _MOST_STEPS + 2 * _TOKENS * len(batch) + 4 * tokens // chunk
    for _ in range(steps):
        if not engine.has_unfinished_requests():
            return
        engine.step()
    raise StuckError(f"the requests had not ended after {steps} steps")
