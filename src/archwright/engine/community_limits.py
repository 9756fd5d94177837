"""Decides what is taken from a community recipe: a stranger's file, whose code is never run."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from archwright.engine.arguments import Option, Words, flatten, split_options
from archwright.engine.command_line import split_model
from archwright.engine.community import CommunityRecipe, command_of, read_recipe
from archwright.engine.untrusted import reaches_outside

_STOCK_IMAGES = re.compile(
    r"(.*/)?(vllm|vllm-openai|vllm-node|spark-vllm-docker|dgx-spark-vllm|dgx-vllm-eugr-nightly)"
    r"(-tf5)?([:@].*)?"
)
"""Images that hold vLLM as it is released, or its main branch."""
_LEFT_OUT = {
    r"tru.*": "it lets others' code run; pass it yourself if the model needs that",
    r"host|uds?|allow.*|.*endpoint.*|tool-s.*|ssl.*": "it opens this machine to others",
    r"api-key|hf-token": "a key from a shared file is no secret",
    r"download-dir|distributed-executor-backend|nnodes|node-rank|master-.*": "it is the launcher's",
}
_VARIABLES = re.compile(r"(VLLM|FLASHINFER|TRITON|PYTORCH|TORCH|NCCL|OMP|TILELANG|DG)_\w+")
_UNSAFE_VARIABLE = re.compile(
    r"PLUGIN|PATH|DIR|ROOT|HOME|_FILE|FLAGS|NVCC|LAUNCHER|LIB|URL|REPOSITORY|SERVER|HOST_IP|INSECURE"
    r"|USAGE|TRACK|CONFIG$|_KEY|RUNTIME_LORA|CHECKSUM|BASE$"
)
_PLAIN_VALUE = re.compile(r"[\w.:,=+-]*")


@dataclass
class TakenRecipe:
    model: str
    arguments: Words = ()
    variables: dict[str, str] = field(default_factory=dict)
    needs: list[str] = field(default_factory=list)
    """The mods, forks and plugins that its author ran it with, and that are not run here."""
    left_out: list[str] = field(default_factory=list)
    """What it does without, each with the reason."""


def take_recipe(path: Path, own: Words) -> TakenRecipe:
    """The user's `own` arguments replace the recipe's options of the same name."""
    recipe = read_recipe(path)
    words, variables = command_of(recipe, path)
    model, arguments = split_model(words)
    taken = TakenRecipe(model, needs=list(_needs(recipe)))
    replaced = {option.name for option in split_options(own)}
    for option in split_options(arguments):
        if option.name not in replaced:
            taken.arguments += _judge(option, path.parent, taken)
    taken.arguments += own
    _take_variables(variables, taken)
    return taken


def _needs(recipe: CommunityRecipe) -> Iterator[str]:
    yield from (f"the mod {mod}" for mod in recipe.mods or ())
    if recipe.pre_exec:
        yield "its own `pre_exec` commands"
    if built := [word for word in recipe.build_args or () if not re.search("tf5|pre-t", word)]:
        yield f"a fork, built with {' '.join(built)}"
    elif recipe.container and not _STOCK_IMAGES.fullmatch(recipe.container):
        yield f"the image {recipe.container}, which may hold a fork"


def _judge(option: Option, folder: Path, taken: TakenRecipe) -> Words:
    settings = dict(flatten({option.name: option.value}))
    if any(reaches_outside(name, value) for name, value in settings.items()):
        taken.needs.append(f"the code, file or host that {option.flag} names")
    elif why := _reason_to_leave_out(option.name):
        taken.left_out.append(f"{option.flag}, since {why}")
    elif settings == {"load-format": "fastsafetensors"}:
        taken.left_out.append("the fastsafetensors loader, which has frozen Sparks")
    elif option.name == "chat-template" and "{" not in (name := str(option.value)):
        if name.endswith(".jinja") and (folder / name).is_file():
            return option.flag, str((folder / name).absolute())
        taken.needs.append(f"the chat template {name}")
    else:
        return option.words
    return ()


def _reason_to_leave_out(name: str) -> str | None:
    return next((why for pattern, why in _LEFT_OUT.items() if re.fullmatch(pattern, name)), None)


def _take_variables(variables: Mapping[str, str], taken: TakenRecipe) -> None:
    for name, value in variables.items():
        safe = _VARIABLES.fullmatch(name) and not _UNSAFE_VARIABLE.search(name)
        if safe and _PLAIN_VALUE.fullmatch(value):
            taken.variables[name] = value
        else:
            taken.left_out.append(f"the variable {name}; set it yourself if it is needed")
