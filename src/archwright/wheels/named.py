"""Finds the wheel that a user has typed: a path, or a requirement such as `vllm==0.35.0`."""

import os
import re
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from archwright.core import progress
from archwright.core.errors import InputError
from archwright.core.files import sha256_file
from archwright.core.machine import Cpu
from archwright.recipe import catalog
from archwright.store import downloads, index
from archwright.store.pins import Pin

ENGINE = "vllm"
Source = Path | Pin
"""A wheel on this machine, or one that is downloaded only once its bytes are needed."""

_FIX = "Give a path, or a requirement such as vllm==0.35.0."
_FILE_LIKE = re.compile(r"/|^[.~]|\.(whl|zip|gz|txt|so(\.[0-9]+)*)$", re.IGNORECASE)


def find_named(text: str, cpu: Cpu) -> Source:
    """The path that `text` is, or the wheel that pip would choose for it on `cpu`."""
    if not text.strip():
        raise InputError("the name of the wheel is empty", fix=_FIX)
    for name in (text, os.path.expanduser(text.strip())):  # noqa: PTH111 (an unknown ~user stays)
        if os.path.lexists(name):
            return Path(name)
    if _FILE_LIKE.search(text.strip()):
        raise InputError(f"{text.strip()} does not exist", fix=_FIX)
    try:
        requirement = Requirement(text.strip())
    except InvalidRequirement:
        raise InputError(f"{text!r} is neither a path nor a requirement", fix=_FIX) from None
    return find_required(requirement, cpu)


def find_required(requirement: Requirement, cpu: Cpu) -> Pin:
    """A release that one of our locks pins is found without asking the index."""
    exact = [each.version for each in requirement.specifier if each.operator == "=="]
    is_engine = canonicalize_name(requirement.name) == ENGINE
    if is_engine and exact and (folder := catalog.release_folder(exact[0])):
        for file in (file.for_cpu(cpu) for file in catalog.recipes_in(folder)):
            pin = file.lock().official if file.lock_path.exists() else None
            if pin and pin.version in requirement.specifier:
                return pin
    if downloads.is_offline():
        raise InputError(f"downloads are off, so {requirement} cannot be found", fix=_FIX)
    return index.find(requirement, index.Platform(cpu))


def official_wheel(release: str, cpu: Cpu) -> Pin:
    return find_required(Requirement(f"{ENGINE}=={catalog.parse_release(release)}"), cpu)


def obtain(source: Source) -> Path:
    """The wheel's file, downloaded if need be."""
    if isinstance(source, Path):
        return source
    if downloads.stored(source):
        return downloads.fetch(source)
    with progress.step(f"Downloading {source.file}"):
        return downloads.fetch(source)


def locate(text: str, cpu: Cpu) -> Path:
    return obtain(find_named(text, cpu))


def sha256_of(source: Source) -> str:
    return sha256_file(source) if isinstance(source, Path) else source.sha256
