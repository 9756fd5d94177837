"""The options that build or plan from the user's own source."""

import functools
import re
from pathlib import Path
from typing import Any

import click

from archwright.cli.options import Command
from archwright.core.errors import InputError
from archwright.recipe.catalog import CANARY
from archwright.recipe.lock import read_lock
from archwright.source.custom.changes import Changes
from archwright.source.custom.patches import pull_request_address, repository


def engine_refs(command: Command) -> Command:
    """Let --engine name a branch, tag or commit. This goes above the options that it rewrites."""

    @functools.wraps(command)
    def chosen(engine: str | None, source: str | None, **rest: Any) -> None:
        if ref := as_ref(engine):
            if source:
                raise InputError(
                    f"--engine {ref} and --source both name the source",
                    fix="With --source, give --engine the release whose recipe to use.",
                )
            engine, source = None, at_ref(ref)
        command(engine=engine, source=source, **rest)

    return chosen


def as_ref(engine: str | None) -> str | None:
    """The git revision that --engine names; None for a release or the canary."""
    name = (engine or "").strip()
    if not name or name.lower() == CANARY or re.match(r"(?i)v?\d+\.|vllm\s*==", name):
        return None
    if not re.fullmatch(r"\w[\w./+-]*", name):
        raise InputError(f"{name!r} is not a release like 0.35.0, nor a branch, tag or commit")
    return name


def at_ref(ref: str) -> str:
    """A revision of vLLM's repository, as --source takes it."""
    return f"git+{repository()}@{ref}"


def patch_options(command: Command) -> Command:
    """Add --patch and --pr; the command gets `patches`, the files and addresses in order."""

    @click.option("--patch", multiple=True, help="A patch file or address, applied after ours.")
    @click.option("--pr", multiple=True, help="A pull request's number or address.")
    @functools.wraps(command)
    def chosen(patch: tuple[str, ...], pr: tuple[str, ...], **rest: Any) -> None:
        command(patches=[*map(pull_request_address, pr), *patch], **rest)

    return chosen


externals_option = click.option(
    "--externals",
    metavar="WHEEL",
    help="Where externals that your source has moved come from: a wheel's file or address, "
    "vllm==VERSION, or `source`.  [default: a wheel with the same pins]",
)


def source_options(command: Command) -> Command:
    """Add --source, --patch, --pr, --externals and --lock; the command gets `changes` instead."""

    @click.option("--source", help="Your own source: a folder or git+URL@REF.")
    @patch_options
    @externals_option
    @click.option("--lock", type=click.Path(path_type=Path), help="Repeat the build of this lock.")
    @functools.wraps(command)
    def chosen(
        source: str | None,
        patches: list[str],
        externals: str | None,
        lock: Path | None,
        **rest: Any,
    ) -> None:
        earlier = read_lock(lock) if lock else None
        place, wheel = (text.strip() if text else None for text in (source, externals))
        command(changes=Changes(place, patches, earlier, wheel), **rest)

    return chosen
