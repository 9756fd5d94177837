"""Takes a model through the engine."""

import os
import sys
import traceback
from pathlib import Path
from typing import Any

from ...environment.probes.channel import report
from . import workload
from .device import ask
from .engine import report_error
from .events import (
    BadArguments,
    ContextLimits,
    EngineOptions,
    Finished,
    Note,
    NoTokenizer,
    RankCount,
    Shortfall,
    Stage,
)

_TOKENIZERS = ("tokenizer*", "*.model", "vocab*", "tekken*.json", "*.tiktoken")


def _supply_tokenizer(parsed: Any) -> None:
    from vllm.transformers_utils.config import get_config

    if parsed.tokenizer or any(any(Path(parsed.model).glob(name)) for name in _TOKENIZERS):
        return
    if hasattr(get_config(parsed.model, parsed.trust_remote_code), "vision_config"):
        from .preprocessor import make_up

        try:
            make_up(parsed.model, parsed.trust_remote_code)
        except Exception as error:
            report(Shortfall(f"the folder has no processor, and none could be made: {error!r}"))
            raise
    else:
        parsed.skip_tokenizer_init = True
    report(NoTokenizer(processor_made_up=not parsed.skip_tokenizer_init))
    parsed.reasoning_parser = ""


def _show_gpus(count: int) -> None:
    """torch has counted them already, so another number needs a new process."""
    if ask("count") != [count]:
        ask(f"count {count}")
        os.execv(sys.executable, sys.orig_argv)


def _parse(model: str, arguments: list[str]) -> Any:
    """The parsed arguments, or None if vLLM refuses them."""
    parser = workload.serve_parser()
    actions = parser._option_string_actions.items()
    report(EngineOptions({name: (*map(str, each.choices or ()),) for name, each in actions}))

    def refuse(message: str) -> None:
        raise ValueError(message)

    parser.error = refuse
    try:
        return workload.parse(parser, model, arguments)
    except (SystemExit, ValueError, TypeError, KeyError, OSError) as error:
        report(BadArguments(str(error.args[0] if isinstance(error, KeyError) else error)))
        return None


def _serve(parsed: Any) -> None:
    ranks = parsed.tensor_parallel_size * parsed.pipeline_parallel_size
    _show_gpus(ranks)
    report(RankCount(ranks))
    if parsed.data_parallel_size > 1:
        report(Note("rehearsing one replica of the data-parallel group"))
        parsed.data_parallel_size, parsed.data_parallel_size_local = 1, None
    _supply_tokenizer(parsed)
    engine = workload.start(parsed)
    config = engine.vllm_config.model_config
    report(ContextLimits(config.max_model_len, config.get_and_verify_max_len(None)))
    for stage, batch in workload.batches(engine):
        report(Stage(stage, "serving"))
        workload.finish(engine, batch)
    report(Finished())


def rehearse(model: str, arguments: list[str]) -> None:
    """`model` is a folder, and `arguments` are those of `vllm serve`."""
    try:
        if parsed := _parse(model, arguments):
            _serve(parsed)
    except Exception as error:
        traceback.print_exc()
        report_error(error)
    ask("count")  # The stand-ins send what they still hold with the next request.
    if "/dev/nvidia" in Path("/proc/self/maps").read_text():
        report(Shortfall("a library went round the stand-ins to this machine's own driver"))
