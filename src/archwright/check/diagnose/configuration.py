"""Reads the release, GPU, model and arguments from the lines in which vLLM prints them."""

import ast
import json
import re
from collections.abc import Iterator

from archwright.check.diagnose.diagnosis import RunSetup
from archwright.check.diagnose.excerpts import decoded
from archwright.check.diagnose.hits import Hit
from archwright.core.secrets import mask
from archwright.engine.arguments import words_for
from archwright.gpu.catalog import all_gpus
from archwright.gpu.facts import dotted, gpu_named

_RELEASE = re.compile(r"\d+\.\d+\.(?:\d|dev)[\w.+]*")
_CAPABILITY = re.compile(r"(\d{1,2})\.?(\d)(?!\d)")
_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|.""")
_CONFIG = re.compile(
    r"\b(model|trust_remote_code|max_seq_len|tensor_parallel_size|pipeline_parallel_size"
    r"|enforce_eager|kv_cache_dtype)=('[^']*'|\w+),"
)
_DEFAULTS = ("False", "1", "auto")
# These say how requests arrive and where ranks run. They choose no kernel.
_NOT_FOR_THE_ENGINE = re.compile(
    r"model(_tag)?|host|port|uds|config|allow_credentials|headless|nnodes|node_rank|hf_token"
    r"|distributed_executor_backend|served_model_name|download_dir|load_format|middleware"
    r"|root_path|enable_auto_tool_choice"
    r"|(api|ssl|allowed|master|uvicorn|tool|reasoning)_.*|.*(_log_|chat_template|_addr).*"
)


def _said(facts: dict[str, Hit], name: str) -> str:
    """A fact's line, from its match on."""
    hit = facts.get(name)
    return decoded(hit.line.text[hit.line.focus :]) if hit else ""


def _items(printed: str) -> Iterator[str]:
    """The whole `'name': value` items of a printed dict, which may be cut short."""
    depth, item = 0, ""
    for token in _TOKEN.findall(printed):
        depth += (token in "{[(") - (token in ")]}")
        if depth < 0 or (token == "," and depth == 0):
            yield item
            item = ""
            if depth < 0:
                return
        else:
            item += token


def given_values(facts: dict[str, Hit]) -> dict[str, object]:
    """The arguments. An object's repr stands for one that cannot be typed again."""
    values: dict[str, object] = {}
    for item in _items(_said(facts, "arguments").partition("{")[2]):
        name, _, text = item.partition(":")
        try:
            value = ast.literal_eval(text.strip())
            json.dumps(value)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = NotImplemented
        if named := re.fullmatch(r"\s*'([a-z]\w*)'", name):
            values[named[1]] = value
    given = bool(values)
    for name, text in _CONFIG.findall(_said(facts, "engine-config")):
        if name == "model" or not (given or text in _DEFAULTS):
            name = name.replace("max_seq_len", "max_model_len")
            values.setdefault(name, text == "True" or text.strip("'"))
    if "has-draft" in facts and not given:
        values["speculative_config"] = NotImplemented
    return values


def _gpu(facts: dict[str, Hit]) -> tuple[str | None, str | None]:
    name = _said(facts, "gpu-name").removeprefix("NVIDIA")
    gpu = gpu_named(re.sub(r"[^\w -]", " ", name))
    if not gpu and "unified-memory" in facts:
        gpu = gpu_named("gb10")
    if gpu:
        # GeForce cards differ in memory, which a rehearsal has to know.
        card = re.search(r"rtx50\d0(ti)?", name[:30].lower().replace(" ", ""))
        return card[0] if card and card[0] in gpu.aliases else gpu.id, dotted(gpu.capability)
    if not (found := _CAPABILITY.search(_said(facts, "gpu-capability"))):
        return None, None
    capability = int(found[1]), int(found[2])
    alike = [gpu.id for gpu in all_gpus() if gpu.capability == capability]
    # Of the cards of 12.0, the one on which the most models fit.
    chosen = "rtxpro6000" if "rtxpro6000" in alike else next(iter(alike), None)
    return chosen, dotted(capability)


def read_setup(facts: dict[str, Hit]) -> tuple[RunSetup, list[str]]:
    """The setup, and the flags whose values the log does not show in a form that can be typed."""
    values = given_values(facts)
    arguments: list[str] = []
    left_out = []
    for name, value in values.items():
        if value not in (None, []) and not _NOT_FOR_THE_ENGINE.fullmatch(name):
            words = words_for({name.replace("_", "-"): value})
            text = f"{name}={' '.join(words[1:])}"
            if value is NotImplemented or mask(text) != text or not text.isprintable():
                left_out.append(words[0])
            else:
                arguments += words
    model = values.get("model_tag") or values.get("model")
    usable = isinstance(model, str) and model.isprintable() and not model.startswith("-")
    release = _RELEASE.search(_said(facts, "release"))
    driver = re.search(r"\d{3}", _said(facts, "driver"))
    gpu, capability = _gpu(facts)
    setup = RunSetup(
        release=release and mask(release[0].rstrip(".")),
        gpu=gpu,
        capability=capability,
        driver=driver and driver[0],
        model=mask(str(model)) if usable else None,
        arguments=tuple(arguments),
    )
    return setup, left_out
