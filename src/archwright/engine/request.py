"""Reads what a user asks vLLM to serve. Every command that takes a model starts here."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from archwright.core import progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.model_names import short_name
from archwright.engine.arguments import Words, options_in
from archwright.engine.command_line import split_model
from archwright.engine.community import is_recipe
from archwright.engine.community_limits import take_recipe
from archwright.engine.facts import ModelFacts, examine_model
from archwright.engine.model_files import ModelFiles, NotCachedError
from archwright.engine.other_models import find_with, other_models

_ELSEWHERE = re.compile(r"(s3|gs|az|oci)://.+|.+\.gguf|[\w.-]+/[\w.-]+:\w+", re.IGNORECASE)
"""Kinds of models that vLLM can read and we cannot."""


@dataclass(frozen=True)
class ModelRequest:
    model: str
    arguments: Words = ()
    """The user's own arguments for `vllm serve`, without the model."""
    files: ModelFiles | None = None
    others: Mapping[str, ModelFiles] = field(default_factory=dict)
    """Drafts, tokenizers and adapters, by their names in `arguments`."""
    unread: ArchwrightError | None = None
    """Why there are no `files`."""
    profile: str | None = None
    """The family whose settings the model gets, whatever its configuration says."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """Variables for vLLM, beside the user's own."""
    required: Mapping[str, Any] = field(default_factory=dict)
    """The options that follow from --nodes."""
    needs: Words = ()
    """The mods, forks and plugins that a community recipe was written for. None is run."""
    fast: bool = False
    """Settings that change the answers are welcome."""

    @cached_property
    def options(self) -> dict[str, Any]:
        return options_in(self.arguments)

    @cached_property
    def facts(self) -> ModelFacts:
        return examine_model(self.files) if self.files else ModelFacts(short_name(self.model))

    def require_files(self) -> ModelFiles:
        if not self.files:
            raise self.unread or InputError(f"the configuration of {self.model} is not at hand")
        return self.files


def read_request(
    words: Sequence[str], *, profile: str | None = None, force: bool = False
) -> ModelRequest:
    """`words` are the model, or a community recipe, and vLLM's arguments.

    A model that does not exist, or cannot be had now, is an error unless `force` is set. One that
    vLLM may find where we cannot look gets no `files`.
    """
    model, arguments = split_model(words)
    if is_recipe(model):
        recipe = take_recipe(Path(model).expanduser(), arguments)
        for text in recipe.left_out:
            progress.note(f"left out of the recipe: {text}")
        request = _look_up(recipe.model, recipe.arguments, profile, force)
        return replace(request, variables=recipe.variables, needs=tuple(recipe.needs))
    return _look_up(model, arguments, profile, force)


def _look_up(model: str, arguments: Words, profile: str | None, force: bool) -> ModelRequest:
    options = options_in(arguments)
    unread: ArchwrightError
    if _is_elsewhere(model):
        unread = InputError(f"archwright reads only folders and Hugging Face, not {model}")
    else:
        try:
            files, others = find_with(model, options), other_models(arguments)
            return ModelRequest(model, arguments, files, others, profile=profile)
        except ArchwrightError as error:
            if not (force or isinstance(error, NotCachedError)):
                raise
            unread = error
    return ModelRequest(model, arguments, unread=unread, profile=profile)


def _is_elsewhere(model: str) -> bool:
    modelscope = os.environ.get("VLLM_USE_MODELSCOPE", "").strip().lower() in ("1", "true")
    return not os.path.isdir(model) and bool(modelscope or _ELSEWHERE.fullmatch(model))  # noqa: PTH112
