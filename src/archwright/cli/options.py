"""Options that several commands share."""

import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from archwright.core.errors import InputError
from archwright.core.scheduler import Scheduler
from archwright.recipe.catalog import find_recipe
from archwright.recipe.loading import RecipeFile
from archwright.store import downloads

Command = Callable[..., None]
Finder = Callable[[str | None, str | None, str | None, Path | None], RecipeFile]

models_option = click.option(
    "--models", multiple=True, help="Keep only the kernels that these models need: gpt-oss,qwen-vl."
)
engine_option = click.option(
    "--engine", metavar="RELEASE", help="The vLLM release, such as 0.35.0 or vllm==0.35.0."
)
venv_option = click.option(
    "--venv",
    type=click.Path(path_type=Path),
    help="The environment.  [default: the one that `archwright environments` marks]",
)
wheel_folder_option = click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="wheels",
    show_default=True,
    help="The folder for the wheel.",
)


def recipe_options(command: Command, find: Finder = find_recipe) -> Command:
    """Add --arch, --engine, --cpu and --recipe; the command gets a `recipe_file` instead."""

    @click.option("--arch", help="The GPU: 12.1a, sm_121a, gb10, ...  [default: this machine's]")
    @click.option("--engine", help="The vLLM release, or `canary`.  [default: the newest recipe]")
    @click.option("--cpu", help="The CPU: aarch64 or x86_64.  [default: the recipe's]")
    @click.option("--recipe", type=click.Path(path_type=Path), help="A recipe file of your own.")
    @functools.wraps(command)
    def chosen(
        arch: str | None, engine: str | None, cpu: str | None, recipe: Path | None, **rest: Any
    ) -> None:
        command(recipe_file=find(arch, engine, cpu, recipe), **rest)

    return chosen


def parse_size(text: str) -> int:
    """Bytes from `24G`, `512 MB` or `1.5GiB`; a bare number is gigabytes."""
    match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?)\s*(?:([mgt])(i?)b?)?", text.strip().lower())
    if not match:
        raise InputError(f"{text!r} is not a size", fix="Write it like 24G or 512M.")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** (2 + "mgt".index(match[2] or "g")))


def scheduler_options(command: Command) -> Command:
    """Add --jobs and --memory; the command gets a `scheduler` instead."""

    @click.option(
        "-j",
        "--jobs",
        type=click.IntRange(min=1),
        help="How many jobs run at once.  [default: the usable cores]",
    )
    @click.option(
        "--memory", help="Memory for all jobs, such as 24G.  [default: 90% of what is free]"
    )
    @functools.wraps(command)
    def chosen(jobs: int | None, memory: str | None, **rest: Any) -> None:
        command(scheduler=Scheduler(jobs, parse_size(memory) if memory else None), **rest)

    return chosen


def download_options(command: Command) -> Command:
    """Add --offline and --downloads, which set the variables of the same meaning."""

    @click.option("--offline", is_flag=True, help="Download nothing.")
    @click.option(
        "--downloads",
        "fetched",
        type=click.Path(exists=True, file_okay=False, resolve_path=True),
        help="A folder that `archwright fetch` filled.",
    )
    @functools.wraps(command)
    def chosen(offline: bool, fetched: str | None, **rest: Any) -> None:
        settings = {downloads.OFFLINE: "1" if offline else None, downloads.FOLDER: fetched}
        before = dict(os.environ)
        os.environ.update({name: value for name, value in settings.items() if value})
        try:
            command(**rest)
        finally:
            for name in settings:
                os.environ.pop(name, None)
                os.environ.update({name: before[name]} if name in before else {})

    return chosen


fast_option = click.option(
    "--fast",
    is_flag=True,
    help="Also take speed that changes the answers a little: quantise at load, an FP8 cache.",
)
