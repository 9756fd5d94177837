"""Reads, writes and changes the arguments of `vllm serve`."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from archwright.core.errors import InputError
from archwright.core.files import read_text
from archwright.core.secrets import MASK, is_secret_name, mask

Words = tuple[str, ...]

LOCAL_OPTIONS = re.compile(
    r"api-key|ssl-.*|host|port|uds|served-model-name|hf-token|download-dir|node-rank|headless"
)
"""These options belong to one machine, do not change the engine, and may be secrets."""
_UNREHEARSED = re.compile(r"model|nnodes|master-(addr|port)|load-format|model-loader-extra-config")
_OTHER_NAMES = {
    "ac": "attention-config",
    "cc": "compilation-config",
    "dp": "data-parallel-size",
    "n": "nnodes",
    "pp": "pipeline-parallel-size",
    "q": "quantization",
    "r": "node-rank",
    "sc": "speculative-config",
    "tp": "tensor-parallel-size",
    "attention-config.backend": "attention-backend",
    "device-memory-utilization": "gpu-memory-utilization",
    "kernel-config.linear-backend": "linear-backend",
    "kernel-config.moe-backend": "moe-backend",
    "spec-method": "speculative-config.method",
    "spec-model": "speculative-config.model",
    "spec-tokens": "speculative-config.num-speculative-tokens",
    "structured-outputs-config.reasoning-parser": "reasoning-parser",
}
_ABBREVIATED = {
    "api-k": "api-key",
    "down": "download-dir",
    "gpu-m": "gpu-memory-utilization",
    "hf-t": "hf-token",
    "hos": "host",
    "kv-cache-dt": "kv-cache-dtype",
    "max-mo": "max-model-len",
    "moe-b": "moe-backend",
    "por": "port",
    "rev": "revision",
    "specu": "speculative-config",
    "tensor-p": "tensor-parallel-size",
    "trust-rem": "trust-remote-code",
}
"""vLLM takes any unambiguous start of a name. These are the shortest for those that we read."""


@dataclass(frozen=True)
class Option:
    """One option with the words that follow it, as they were typed."""

    words: Words

    @property
    def flag(self) -> str:
        return self.words[0].partition("=")[0]

    @property
    def name(self) -> str:
        """The usual name, without dashes in front, and without `no-`."""
        return usual_name(re.sub(r"^-+(no[-_])?", "", self.flag))

    @property
    def values(self) -> Words:
        _, equals, text = self.words[0].partition("=")
        return (text, *self.words[1:]) if equals else self.words[1:]

    @property
    def value(self) -> Any:
        """True or False for a switch, a table for JSON, a list for several words, or the text."""
        if not self.values:
            return not re.match(r"-+no[-_]", self.flag)
        if self.values[1:]:
            return list(self.values)
        if self.values[0].lstrip().startswith("{"):
            with suppress(ValueError, RecursionError):
                return json.loads(self.values[0])
        return self.values[0]


def is_option(word: str) -> bool:
    return word.startswith("--") or (word.startswith("-") and word[1:2].isalpha())


def split_options(arguments: Sequence[str]) -> list[Option]:
    """Words before the first option make one entry too."""
    starts = [at for at, word in enumerate(arguments) if not at or is_option(word)]
    ends = [*starts[1:], len(arguments)]
    return [Option(tuple(arguments[start:end])) for start, end in zip(starts, ends, strict=False)]


def usual_name(name: str) -> str:
    first, dot, rest = name.replace("_", "-").partition(".")
    whole = (full for least, full in _ABBREVIATED.items() if first.startswith(least))
    first = next((full for full in whole if full.startswith(first)), first)
    name = _OTHER_NAMES.get(first, first) + dot + rest
    return _OTHER_NAMES.get(name, name)


def flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value by its usual option name, with dots for nested keys."""
    for key, value in table.items():
        name = usual_name(f"{prefix}{key}")
        if isinstance(value, dict) and name.count(".") < 4:
            yield from flatten(value, f"{name}.")
        else:
            yield name, value


def read_config_file(path: Path) -> dict[str, Any]:
    """Read a file for `vllm serve --config`."""
    try:
        table = yaml.safe_load(read_text(path))
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(mask(f"{path} is not valid YAML: {error}")) from None
    if not isinstance(table, dict):
        raise InputError(f"{path} holds no settings")
    return table


def with_config(arguments: Sequence[str]) -> list[Option]:
    """The options of a --config file, and then the others, which win over them."""
    options = split_options(arguments)
    if not (files := [option.values for option in options if option.name == "config"]):
        return options
    if not files[-1]:
        raise InputError("--config needs a file")
    in_file = split_options(words_for(read_config_file(Path(files[-1][0]))))
    return in_file + [option for option in options if option.name != "config"]


def options_in(arguments: Sequence[str]) -> dict[str, Any]:
    """What `arguments` and their --config file set, by usual names."""
    table: dict[str, Any] = {}
    for option in with_config(arguments):
        if is_option(option.flag):
            # A later table replaces the whole of an earlier one.
            table = {
                key: table[key] for key in table if not f"{key}.".startswith(f"{option.name}.")
            }
            table.update(flatten({option.name: option.value}))
    return table


def words_for(table: Mapping[str, Any]) -> Words:
    """The arguments that say what a --config file with `table` says."""
    words: list[str] = []
    for key, value in table.items():
        if isinstance(value, bool):
            words.append(f"--{key}" if value else f"--no-{key}")
        elif value != []:
            parts = value if isinstance(value, list) else [value]
            texts = (json.dumps(p, default=str) if isinstance(p, dict) else str(p) for p in parts)
            words += [f"--{key}", *texts]
    return tuple(words)


def is_set(name: str, options: Mapping[str, Any]) -> bool:
    """Whether passing `name` would override one of `options`.

    vLLM accepts abbreviations, and a nested key replaces the whole of an option given as JSON.
    """
    root = usual_name(name).partition(".")[0]
    return any(len(key) > 3 and root.startswith(key.partition(".")[0]) for key in options)


def words_to_set(name: str, value: str, arguments: Sequence[str]) -> Words:
    """The words that, put after `arguments`, set `name` and leave the rest as it is.

    They keep the user's spelling, since vLLM refuses some options that are spelt in two ways.
    """
    if not value:
        return (f"--{name}",)
    root, _, key = name.partition(".")
    for option in reversed(with_config(arguments)):
        if option.name == name:
            return option.flag, value
        if isinstance(table := option.value, dict):
            keys = [each for each in table if usual_name(f"{option.name}.{each}") == name]
            if keys or option.name == root:
                changed = {keys[0] if keys else key.replace("-", "_"): value}
                return option.flag, json.dumps(table | changed)
    return f"--{root}.{key.replace('-', '_')}" if key else f"--{name}", value


def engine_arguments(arguments: Sequence[str]) -> Words:
    """The arguments that a rehearsal depends on, with those of a --config file spelt out.

    A new port or key therefore needs no new rehearsal, and no key reaches one.
    """
    words: list[str] = []
    for option in with_config(arguments):
        root = option.name.partition(".")[0]
        if not (LOCAL_OPTIONS.fullmatch(root) or _UNREHEARSED.fullmatch(root)):
            words += option.words
    return tuple(words)


def masked(arguments: Sequence[str]) -> Words:
    """The arguments with every key, token and password hidden."""
    words: list[str] = []
    for option in split_options(arguments):
        if is_option(option.flag) and is_secret_name(option.name):
            first = f"{option.flag}={MASK}" if "=" in option.words[0] else option.flag
            words += [first, *(MASK for _ in option.words[1:])]
        else:
            words += map(mask, option.words)
    return tuple(words)
