"""Finds the further models that vLLM's arguments name: a draft, a tokenizer or adapters."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from archwright.core.errors import InputError
from archwright.core.files import sha256_file
from archwright.engine.arguments import Words, options_in, with_config
from archwright.engine.model_files import ModelFiles, find_model


@dataclass(frozen=True)
class _Role:
    name: str
    markers: tuple[str, ...]
    """The repository has one of these files."""
    revision: str = ""
    """The option that gives its revision."""


DRAFT = "speculative-config.model"
_MODEL = ("config.json", "params.json")
_ADAPTER = _Role("adapter", ("adapter_config.json",))
_TOKENIZER = ("tokenizer_config.json", "tokenizer.json", "tokenizer.model", "tekken.json")
_ROLES = {
    DRAFT: _Role("draft model", _MODEL, "speculative-config.revision"),
    "tokenizer": _Role("tokenizer", _TOKENIZER, "tokenizer-revision"),
    "hf-config-path": _Role("configuration", _MODEL, "revision"),
    "generation-config": _Role("generation configuration", ("generation_config.json",)),
    "default-mm-loras": _ADAPTER,
    "lora-modules": _ADAPTER,
}
_KEYWORDS = re.compile(r"auto|vllm|none|\[?ngram\]?|ngram_gpu|suffix|extract_hidden_states", re.I)
"""Values of those options that name no repository."""


def find_with(name: str, options: Mapping[str, Any], role: _Role | None = None) -> ModelFiles:
    """`find_model` with the revision, token, trust and cache that vLLM's `options` give."""
    role = role or _Role("model", _MODEL, "revision")

    def text(option: str) -> str | None:
        return None if isinstance(value := options.get(option), bool | None) else str(value)

    return find_model(
        name,
        revision=text(role.revision),
        with_code=bool(options.get("trust-remote-code")),
        token=text("hf-token"),
        cache_folder=text("download-dir"),
        markers=role.markers,
    )


def other_models(
    arguments: Sequence[str], known: Mapping[str, ModelFiles] | None = None
) -> dict[str, ModelFiles]:
    """The small files of each, by its name in `arguments`. Those in `known` are not looked up."""
    options, found = options_in(arguments), {}
    for name, role in _named(options):
        try:
            found[name] = (known or {}).get(name) or find_with(name, options, role)
        except InputError as error:
            raise type(error)(f"the {role.name}: {error.message}", fix=error.fix) from None
    return found


def with_folders(arguments: Sequence[str], folders: Mapping[str, Path]) -> Words:
    """The arguments with each of those models named by its entry in `folders`."""
    roots = {option.partition(".")[0] for option in _ROLES}

    def moved(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: each if key == "name" else moved(each) for key, each in value.items()}
        if not isinstance(value, str):
            return value
        if table := _table(value):
            return json.dumps(moved(table))
        label, equals, name = ("", "", value) if value in folders else value.partition("=")
        return f"{label}{equals}{folders[name]}" if name in folders else value

    words: list[str] = []
    for option in with_config(arguments):
        names_one = folders and option.name.partition(".")[0] in roots
        words += [option.flag, *map(moved, option.values)] if names_one else option.words
    return tuple(words)


def file_digest(value: object) -> str | None:
    """If an option's value names a file, such as a chat template, a digest of its content."""
    is_file = isinstance(value, str) and os.path.isfile(value)  # noqa: PTH113 (it may be any text)
    return sha256_file(Path(str(value)))[:16] if is_file else None


def _named(options: Mapping[str, Any]) -> Iterator[tuple[str, _Role]]:
    if options.get("speculative-config.method") == "custom_class":
        options = {key: options[key] for key in options if key != DRAFT}
    for key, value in options.items():
        root, _, inner = key.partition(".")
        role = _ROLES.get(root if root == "default-mm-loras" or inner == "path" else key)
        for text in value if isinstance(value, list) else [value]:
            if role and isinstance(text, str) and not _KEYWORDS.fullmatch(text):
                if key == "lora-modules":
                    text = str(_table(text).get("path") or text.partition("=")[2])
                if text and "://" not in text:
                    yield text, role


def _table(text: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(table := json.loads(text), dict):
            return table
    return {}
