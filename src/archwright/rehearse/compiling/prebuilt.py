"""Takes a module from FlashInfer's prebuilt packages, if the user has named an index of them."""

import os
import shutil
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement

from archwright.core import progress
from archwright.core.errors import ArchwrightError
from archwright.core.files import staged, write_atomically
from archwright.core.models import read_model
from archwright.gpu.facts import Capability
from archwright.rehearse.engine import Engine
from archwright.store import cache, downloads, index, mirrors
from archwright.store.pins import Pin

INDEX = "flashinfer"
_CUDA = "cu130"
"""Code from a later toolkit may need functions that the environment's CUDA 13 runtime lacks."""


@dataclass
class PrebuiltModules:
    engine: Engine
    capability: Capability

    def library(self, name: str) -> Path | None:
        """The cache's copy of the module, if the package for this GPU has it."""
        if not self._package:
            return None
        pin, wheel = self._package
        copy = cache.unchecked("prebuilt", pin.sha256[:24]) / f"{name}.so"
        with zipfile.ZipFile(wheel) as archive:
            members = [each for each in archive.namelist() if each.endswith(f"/{name}/{name}.so")]
            if not members:
                return None
            with staged(copy) as partial, partial.open("wb") as stream:
                shutil.copyfileobj(archive.open(members[0]), stream)
        return copy

    @cached_property
    def _package(self) -> tuple[Pin, Path] | None:
        if not os.environ.get(mirrors.index_variable(INDEX), "").strip():
            return None
        try:
            pin = self._pin()
            return pin, downloads.fetch(pin)
        except ArchwrightError as error:
            progress.note(f"compiling instead of using FlashInfer's prebuilt code: {error.message}")
            return None

    def _pin(self) -> Pin:
        """The hash that the index gave first. A file that differs later is refused."""
        (info,) = self.engine.site.glob("flashinfer_python-*.dist-info")
        version = f"{info.stem.partition('-')[2].partition('+')[0]}+{_CUDA}"
        major, minor = self.capability
        tags = [f"sm{major}{minor}a", *(f"sm{major}{n}f" for n in range(minor, -1, -1))]
        file = cache.unchecked("prebuilt", "pins") / f"{version}-{tags[0]}-{self.engine.cpu}.json"
        if not file.exists():
            address = mirrors.python_index(INDEX)
            names = (f"flashinfer-jit-cache-{tag}" for tag in tags)
            offered = (
                () if downloads.is_offline() else (n for n in names if index.files_at(address, n))
            )
            if not (name := next(iter(offered), None)):
                raise ArchwrightError(f"no package for {tags[0]} can be had")
            wanted = Requirement(f"{name}=={version}")
            pin = index.find(wanted, index.Platform(self.engine.cpu), INDEX)
            write_atomically(file, pin.model_dump_json())
        return read_model(Pin, file)
