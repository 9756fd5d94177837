"""Finds the model among the arguments of `vllm serve`, wherever vLLM would take it."""

import re
from collections.abc import Sequence

from archwright.core.errors import InputError
from archwright.engine.arguments import Option, Words, is_option, options_in, split_options

_SWITCHES = re.compile(
    r"(enable|disable|enforce|skip|trust)-.*|allow-credentials|async-scheduling|calculate-kv-scales"
    r"|ep|grpc|headless|language-model-only|O\d"
)
"""Options that take no value, so that a word after one is the model."""
_LISTS = re.compile(
    r"api-key|cudagraph-capture-sizes|ignore-patterns|logits-processors|lora-(target-)?modules"
    r"|served-model-name"
)
"""Options that take every word up to the next option."""


def split_model(words: Sequence[str]) -> tuple[str, Words]:
    """The model, and the other arguments."""
    named: list[str] = []
    rest: list[str] = []
    for option in split_options(words):
        kept = _length_of(option)
        if is_option(option.flag) and option.name == "model":
            named += option.values
        elif option.words[0].startswith("--config="):
            # vLLM reads the file only if it is a word of its own.
            rest += ["--config", option.values[0]]
            named += option.words[1:]
        else:
            rest += option.words[:kept]
            named += option.words[kept:]
    if len(models := list(dict.fromkeys(name.strip() for name in named))) > 1:
        # An option that we do not know may take several words.
        first, *others = split_options(words)
        if first.words == (words[0],) == (named[0],) and all(o.name != "model" for o in others):
            return words[0].strip(), tuple(words[1:])
        raise InputError(f"the arguments name {len(models)} models", fix="Name just one.")
    model = models[0] if models else str(options_in(rest).get("model") or "").strip()
    if not model:
        raise InputError("no model was named", fix="Name it first, and then vLLM's arguments.")
    return model, tuple(rest)


def _length_of(option: Option) -> int:
    """How many of its words belong to the option itself."""
    if not is_option(option.flag):
        return 0
    if _LISTS.fullmatch(option.name):
        return len(option.words)
    is_switch = _SWITCHES.fullmatch(option.name) or re.match(r"--no[-_]", option.flag)
    return 1 if is_switch or "=" in option.words[0] else 2
