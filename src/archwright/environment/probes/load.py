"""Imports the engine, loads its extensions with every symbol bound, and finds its operators."""

import ctypes
import importlib
import importlib.machinery
import importlib.util
import os
import platform
import sys
import traceback
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .channel import ProbeEvent, StepBegun, report


@dataclass(frozen=True)
class StepEnded(ProbeEvent):
    name: str
    ok: bool
    detail: str


def import_package(name: str) -> str:
    return str(getattr(importlib.import_module(name), "__version__", ""))


def load_extension(name: str) -> str:
    package, *inner = name.split(".")
    spec = importlib.util.find_spec(package)
    if not spec or not spec.submodule_search_locations:
        raise ImportError(f"{package} is not installed")
    stem = Path(next(iter(spec.submodule_search_locations)), *inner)
    files = [stem.with_name(stem.name + end) for end in importlib.machinery.EXTENSION_SUFFIXES]
    file = next(filter(Path.is_file, files), None)
    if not file:
        raise ImportError(f"there is no extension at {stem}")
    # Loading runs its constructors, which register operators. The import of its parent package
    # is left out, since some of those ask for a GPU.
    library = ctypes.CDLL(str(file), mode=os.RTLD_NOW)
    if name not in sys.modules and hasattr(library, f"PyInit_{stem.name}"):
        module = importlib.util.spec_from_file_location(name, file)
        assert module
        assert module.loader
        module.loader.exec_module(importlib.util.module_from_spec(module))
    return file.name


def registered() -> set[str]:
    torch = importlib.import_module("torch")
    return {name.split(".")[0] for name in torch._C._dispatch_get_all_op_names()}


def find_operators(namespace: str, names: list[str]) -> str:
    torch = importlib.import_module("torch")
    known = registered()
    wanted = [f"{namespace}::{name}" for name in names]
    if missing := [name for name in wanted if name not in known]:
        raise LookupError(f"not registered: {', '.join(missing)}")
    # A schema is declared in one file and its kernel in another, which a gate can leave out.
    if bare := [name for name in wanted if not torch._C._dispatch_has_kernel(name)]:
        raise LookupError(f"declared, but without a kernel: {', '.join(bare)}")
    return f"{sum(name.startswith(f'{namespace}::') for name in known)} registered"


def load(
    package: str, extensions: list[str], operators: dict[str, list[str]]
) -> dict[str, dict[str, object]]:
    """The versions, and the number of operators in each namespace."""
    steps: dict[str, Callable[[], str]] = {}
    for name in ("torch", package):
        steps[f"import {name}"] = partial(import_package, name)
    for name in extensions:
        steps[f"load {name}"] = partial(load_extension, name)
    for name, wanted in operators.items():
        steps[f"operators {name}"] = partial(find_operators, name, wanted)
    versions: dict[str, object] = {"python": platform.python_version(), "cpu": platform.machine()}
    for name, work in steps.items():
        report(StepBegun(name))
        try:
            ended = StepEnded(name, True, work())
        except Exception as error:
            traceback.print_exc()
            ended = StepEnded(name, False, f"{type(error).__name__}: {error}")
        report(ended)
        if name.startswith("import ") and ended.ok:
            versions[name.removeprefix("import ")] = ended.detail
        if "torch" not in versions:
            return {"versions": versions, "operators": {}}
    counts = Counter(name.split("::")[0] for name in registered())
    return {"versions": versions, "operators": {name: counts[name] for name in operators}}
