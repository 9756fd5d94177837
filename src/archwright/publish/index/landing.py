"""The page that people read: for each GPU, what to install and how far it was proven."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
from packaging.version import Version

from archwright.gpu.arch import Arch, parse_arch
from archwright.gpu.catalog import gpus_for
from archwright.publish.index.catalog import IndexedWheel

_WORDS = {
    "native": "native",
    "jit": "compiled by the driver",
    "refused": "refused by the driver",
    "absent": "for other GPUs",
    "missing": "not built",
    "left-out": "left out",
    "unchecked": "not checked",
}


@dataclass(frozen=True)
class PageSection:
    arch: Arch
    gpus: str
    current: list[IndexedWheel]
    """The wheel to install, for each package, CPU and choice of models."""
    wheels: list[IndexedWheel]


def landing_page(entries: Sequence[IndexedWheel]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    arches = sorted({parse_arch(entry.arch) for entry in entries}, reverse=True)
    sections = [_section(arch, entries) for arch in arches]
    return templates.get_template("landing.html").render(sections=sections, words=_WORDS)


def _section(arch: Arch, entries: Sequence[IndexedWheel]) -> PageSection:
    wheels = [entry for entry in entries if entry.label == arch.label]
    wheels.sort(key=_preference, reverse=True)
    current: dict[object, IndexedWheel] = {}
    for entry in wheels:
        if entry.yanked is None:
            current.setdefault((entry.package, entry.cpu, entry.models), entry)
    gpus = ", ".join(gpu.name for gpu in gpus_for(arch)) or f"Compute capability {arch}"
    return PageSection(arch, gpus, sorted(current.values(), key=lambda item: item.models), wheels)


def _preference(entry: IndexedWheel) -> tuple[object, ...]:
    version = Version(entry.version)
    return (Version(version.public), not entry.models, entry.made_by == "build", version)
