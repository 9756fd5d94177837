"""Reads a user's patch from a file, an address or a pull request, and applies it."""

import io
import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from archwright.core import progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.files import MAX_TEXT_BYTES, decode_text
from archwright.recipe.loading import RecipeFile
from archwright.recipe.patch import Patch, patch_from, read_patch
from archwright.source.custom.repair import repair_patch
from archwright.source.patch_fitting import fit_beneath
from archwright.source.patching import PatchError, apply_patch, is_among, is_applied
from archwright.store import downloads, mirrors, network

_REPOSITORY = "https://github.com/vllm-project/vllm"


def repository() -> str:
    """Where pull requests and branches come from. `ARCHWRIGHT_REPOSITORY` names a fork."""
    return (os.environ.get("ARCHWRIGHT_REPOSITORY", "").strip() or _REPOSITORY).rstrip("/")


def pull_request_address(number: int | str) -> str:
    """The address of a pull request's diff, from its number or the address of any of its pages."""
    text = str(number).strip()
    if match := re.fullmatch(r"#?0*([1-9][0-9]{0,9})", text):
        return f"{repository()}/pull/{match[1]}.diff"
    if match := re.fullmatch(r"(https?://[^?#\s]*/pull/[0-9]+)([/?#.]\S*)?", text, re.I):
        return f"{match[1]}.diff"
    raise InputError(
        f"{mirrors.without_credentials(text)!r} is not a pull request",
        fix="Give its number, or its address, which ends in /pull/NUMBER.",
    )


def load_patch(place: str) -> Patch:
    place = place.strip()
    if not place.lower().startswith(("http://", "https://")):
        return read_patch(Path(place).expanduser())
    shown = mirrors.without_credentials(place).partition("?")[0]
    if downloads.is_offline():
        raise ArchwrightError(f"cannot download {shown} when offline")
    body = io.BytesIO()
    network.download_named(place, body, "a patch", MAX_TEXT_BYTES)
    data = body.getvalue()
    if data.lstrip()[:14].lower().startswith((b"<!doctype html", b"<html")):
        raise InputError(f"{shown} is a web page, not a patch", fix="Use its raw or .diff address.")
    return patch_from(PurePosixPath(urlsplit(place).path).name or "patch", decode_text(data, shown))


def apply_patches(patches: Sequence[Patch], source: Path) -> tuple[Patch, ...]:
    """Repair and apply the user's patches, and return those that `source` did not have."""
    done: list[Patch] = []
    for patch in patches:
        repaired = repair_patch(patch, source)
        if repaired.text != patch.text:
            progress.note(f"{patch.name} was damaged by typesetting, and has been repaired")
        if is_among(repaired, done) or is_applied(repaired, source):
            progress.note(f"the source already has {patch.name}")
        else:
            apply_patch(repaired, source)
            done.append(repaired)
    return tuple(done)


def patch_source(
    file: RecipeFile, theirs: Sequence[Patch], source: Path
) -> tuple[tuple[Patch, ...], tuple[str, ...]]:
    """Apply the recipe's patches that fit, and then `theirs`.

    Returns the patches that come after the recipe's, and the names of the recipe's that do not fit
    as they are written. One that followed its code is in both.
    """
    trials, added = fit_beneath(file.patches(), theirs, source, apply_patches)
    for trial in trials:
        if trial.result == "needs work":
            raise PatchError(f"{trial.patch} cannot be used with your source: {trial.detail}")
        if trial.result != "applies" or trial.moved:
            progress.note(str(trial))
    moved = (trial.moved for trial in trials if trial.moved)
    return (*moved, *added), tuple(each.patch for each in trials if each.moved or not each.holds)
