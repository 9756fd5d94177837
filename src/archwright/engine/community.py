"""Reads a community recipe, the YAML of spark-vllm-docker and sparkrun, and runs none of it."""

import json
import re
import shlex
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, Field

from archwright.core.errors import InputError
from archwright.core.files import read_text
from archwright.core.models import validate
from archwright.core.secrets import mask
from archwright.engine.arguments import Words, words_for

MAX_BYTES = 256 << 10
"""The limit for a recipe, and for its command once that is filled in."""
_MOST_ALIASES = 20
_MOST_PASSES = 5
_OPERATOR = re.compile(r"[;&|<>()]+")


class CommunityRecipe(BaseModel):
    """The keys that we read. The formats have many more, which concern their own launchers."""

    model: str | None = None
    model_revision: str | None = None
    runtime: str = "vllm"
    command: str | None = None
    defaults: dict[str, Any] | None = Field(default_factory=dict)
    env: dict[str, str | bool | int | float | None] | None = Field(default_factory=dict)
    container: str | None = None
    build_args: list[str] | None = None
    mods: list[Any] | None = None
    pre_exec: list[Any] | str | None = None


def is_recipe(model: str) -> bool:
    return model.lower().endswith((".yaml", ".yml"))


def read_recipe(path: Path) -> CommunityRecipe:
    text = read_text(path, MAX_BYTES)
    try:
        if sum(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text)) > _MOST_ALIASES:
            raise InputError(f"{path} has more than the limit of {_MOST_ALIASES} YAML aliases")
        table = yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(mask(f"{path} is not valid YAML: {error}")) from None
    if not (isinstance(table, dict) and table.keys() & {"command", "defaults", "container"}):
        fix = "For a file of vLLM's own settings, pass --config FILE."
        raise InputError(f"{path} is not a recipe: it has no `command` or `defaults`", fix=fix)
    recipe = validate(CommunityRecipe, table, path)
    if not recipe.runtime.lower().startswith(("vllm", "eugr")):
        raise InputError(f"{path} is a recipe for {recipe.runtime}, not for vLLM")
    return recipe


def command_of(recipe: CommunityRecipe, path: Path) -> tuple[Words, dict[str, str]]:
    """The words after `vllm serve`, and the variables. Nothing is expanded as a shell would."""
    values = {key: _text(value) for key, value in (recipe.defaults or {}).items()}
    values |= {"model": recipe.model} if recipe.model else {}
    variables = {name: _text(value) for name, value in (recipe.env or {}).items()}
    revision = ("--revision", recipe.model_revision) if recipe.model_revision else ()
    if not recipe.command:
        options = {_option(key): value for key, value in (recipe.defaults or {}).items()}
        given = {name: value for name, value in options.items() if value not in (None, False)}
        return (recipe.model or "", *words_for(given), *revision), variables
    words = _split(_filled(recipe.command, values, path), path)
    while words and (found := re.fullmatch(r"([A-Za-z_]\w*)=(.*)", words[0], re.DOTALL)):
        variables[found[1]] = words.pop(0).partition("=")[2]
    if words[1:2] != ["serve"] or Path(words[0]).name != "vllm":
        raise InputError(f"the command of {path} does not begin with `vllm serve`")
    return (*words[2:], *revision), variables


def _option(key: str) -> str:
    return re.sub(r"(?<=parallel)$", "-size", key.replace("_", "-"))


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _filled(command: str, values: dict[str, str], path: Path) -> str:
    """A doubled brace is one brace, but only in a command that has `{{`: plain JSON has `}}`."""
    room = MAX_BYTES

    def fill(text: str, passes: int, escapes: bool = False) -> str:
        def replaced(match: re.Match[str]) -> str:
            nonlocal room
            if not (key := match[1]):
                return match[0][0]
            if key not in values:
                raise InputError(f"the command of {path} uses {{{key}}}, which `defaults` lacks")
            if not passes or (room := room - len(values[key]) - 1) < 0:
                raise InputError(f"{{{key}}} in {path} refers to itself, or is too long")
            return fill(values[key], passes - 1)

        return re.sub(r"(?<!\$)\{(\w+)\}" + r"|\{\{|\}\}" * escapes, replaced, text)

    return fill(command, _MOST_PASSES, "{{" in command)


def _split(command: str, path: Path) -> list[str]:
    lines = (line for line in command.splitlines() if not line.lstrip().startswith("#"))
    text = re.sub(r"\\[ \t]*(\n|$)", " ", "\n".join(lines))
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise InputError(f"cannot read the command of {path}: {error}") from None
    unquoted = re.sub(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", "", text)
    if found := _OPERATOR.search(unquoted) or re.search(r"[$`]", unquoted):
        raise InputError(
            f"the command of {path} needs a shell for its {found[0]!r}, and is never given to one",
            fix="Leave just one `vllm serve` command in it.",
        )
    return words
