"""Reads and writes the arguments of `vllm serve`."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from archwright.core.errors import InputError
from archwright.core.files import read_text

LOCAL_OPTIONS = re.compile(
    r"api-key|ssl-.*|host|port|uds|served-model-name|hf-token|download-dir|node-rank|headless"
)
"""These belong to one machine, do not change the engine, and may be secrets."""
_UNREHEARSED = ("nnodes", "master-addr", "master-port", "load-format")
_OTHER_NAMES = {
    "ac": "attention-config",
    "dp": "data-parallel-size",
    "n": "nnodes",
    "r": "node-rank",
    "pp": "pipeline-parallel-size",
    "tp": "tensor-parallel-size",
    "attention-config.backend": "attention-backend",
    "device-memory-utilization": "gpu-memory-utilization",
    "kernel-config.linear-backend": "linear-backend",
    "kernel-config.moe-backend": "moe-backend",
    "structured-outputs-config.reasoning-parser": "reasoning-parser",
}


def read_config_file(path: Path) -> dict[str, Any]:
    """A file for `vllm serve --config`."""
    try:
        table = yaml.safe_load(read_text(path))
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(table, dict):
        raise InputError(f"{path} holds no settings")
    return table


def flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value by its usual option name, with dots for nested keys."""
    for key, value in table.items():
        name = _usual(f"{prefix}{key}")
        if isinstance(value, dict) and name.count(".") < 4:
            yield from flatten(value, f"{name}.")
        else:
            yield name, value


def options_in(arguments: Sequence[str]) -> dict[str, Any]:
    """What `arguments` and their --config file set. A flag without a value is True."""
    table: dict[str, Any] = {}
    for word, following in zip(arguments, [*arguments[1:], "--"], strict=False):
        if _is_option(word):
            name, equals, text = word.lstrip("-").partition("=")
            value: Any = text if equals else (_is_option(following) or following)
            if name.startswith(("no-", "no_")):
                name, value = name[3:], False
            if str(value).lstrip().startswith("{"):
                with suppress(ValueError, RecursionError):
                    value = json.loads(value)
            table[name] = value
    if table.get("config") is True:
        raise InputError("--config needs a file")
    in_file = read_config_file(Path(table["config"])) if table.get("config") else {}
    return dict(flatten(in_file)) | dict(flatten(table))


def engine_arguments(arguments: Sequence[str]) -> tuple[str, ...]:
    """Those that a rehearsal depends on, so that a new port or key needs no new rehearsal."""
    kept, keep = [], True
    for word in arguments:
        if _is_option(word):
            name = _usual(word.lstrip("-").partition("=")[0])
            keep = not (LOCAL_OPTIONS.fullmatch(name) or name in _UNREHEARSED)
        if keep:
            kept.append(word)
    return tuple(kept)


def _usual(name: str) -> str:
    first, dot, rest = name.replace("_", "-").partition(".")
    whole = _OTHER_NAMES.get(first, first) + dot + rest
    return _OTHER_NAMES.get(whole, whole)


def _is_option(word: str) -> bool:
    return word.startswith("--") or (word.startswith("-") and word[1:2].isalpha())


def is_set(name: str, options: Mapping[str, Any]) -> bool:
    """Whether passing `name` would override one of `options`.

    vLLM accepts abbreviations, and a nested key replaces the whole of an option given as JSON.
    """
    root = _usual(name).partition(".")[0]
    return any(len(key) > 3 and root.startswith(key.partition(".")[0]) for key in options)


def words_for(table: Mapping[str, Any]) -> tuple[str, ...]:
    """The arguments that say what a --config file with `table` says."""
    words: list[str] = []
    for key, value in table.items():
        if isinstance(value, bool):
            words.append(f"--{key}" if value else f"--no-{key}")
        elif isinstance(value, list):
            words += [f"--{key}", *map(str, value)]
        else:
            words += [f"--{key}", json.dumps(value) if isinstance(value, dict) else str(value)]
    return tuple(words)
