"""The engine's requirements: as published, as a source tree lists them, and in new metadata."""

import re
from collections.abc import Iterable, Sequence
from email.parser import BytesHeaderParser
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from archwright.core.errors import InputError
from archwright.core.files import read_text

TORCH_COMPANIONS = ("torchaudio", "torchvision")
"""Each release of these is made for one torch."""


def _is_optional(line: str) -> bool:
    return "extra ==" in str(Requirement(line).marker)


def name_of(line: str) -> str:
    return canonicalize_name(Requirement(line).name)


def published_requirements(metadata: bytes) -> tuple[str, ...]:
    """What a distribution requires without extras."""
    lines = BytesHeaderParser().parsebytes(metadata).get_all("Requires-Dist", [])
    return tuple(line for line in lines if not _is_optional(line))


def with_requirements(metadata: bytes, requirements: Iterable[str]) -> bytes:
    """`metadata` with `requirements` in place of those that need no extra."""
    head, gap, body = metadata.decode().partition("\n\n")
    kept = [
        line
        for line in head.rstrip("\n").split("\n")
        if not line.startswith("Requires-Dist:") or _is_optional(line.partition(":")[2])
    ]
    lines = [*kept, *(f"Requires-Dist: {line}" for line in requirements)]
    return ("\n".join(lines) + (gap or "\n") + body).encode()


def read_requirements(file: Path, seen: tuple[Path, ...] = ()) -> list[str]:
    """The requirements in a pip requirements file, and in those that it includes."""
    if file.resolve() in seen:
        raise InputError(f"{file.name} includes itself")
    found = []
    for number, raw in enumerate(read_text(file).split("\n"), 1):
        line = re.sub(r"(^|\s)#.*", "", raw).strip()
        if included := re.fullmatch(r"(?:-r|--requirement)[\s=]*(.+)", line):
            found += read_requirements(file.parent / included[1], (*seen, file.resolve()))
        elif line and not line.startswith("--"):
            try:
                requirement = Requirement(line)
            except InvalidRequirement as error:
                raise InputError(f"{file.name}, line {number}: {error}") from None
            if requirement.url:
                raise InputError(f"{file.name}, line {number}: an address cannot be locked")
            found.append(str(requirement))
    return found


def changed_requirements(
    published: Sequence[str], release: Path, source: Path, file: str | None
) -> tuple[str, ...] | None:
    """`published` with the differences between two trees' requirements; None if there are none."""
    if not file:
        return None
    old, new = read_requirements(release / file), read_requirements(source / file)
    changed = {name_of(line) for line in {*old} ^ {*new}}
    if not changed:
        return None
    kept = [line for line in published if name_of(line) not in changed]
    return (*kept, *(line for line in new if name_of(line) in changed))


def for_torch(published: Sequence[str], torch: str) -> tuple[str, ...] | None:
    """The requirements with another torch and its companions; None if they admit `torch`."""
    pins = [Requirement(line).specifier for line in published if name_of(line) == "torch"]
    if all(pin.contains(torch, prereleases=True) for pin in pins):
        return None
    loosened = (name_of(line) if name_of(line) in TORCH_COMPANIONS else line for line in published)
    return (*(line for line in loosened if name_of(line) != "torch"), f"torch=={torch}")
