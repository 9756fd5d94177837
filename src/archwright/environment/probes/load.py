"""Imports the engine, loads its extensions with every symbol bound, and looks for its operators.

Usage: python load.py REQUEST.json RESULT.json

The result is written before each step, so that a crash leaves the step's name behind.
"""

import ctypes
import importlib
import importlib.machinery
import importlib.util
import json
import os
import platform
import sys
import traceback
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any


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


def main(request_file: str, result_file: str) -> int:
    request = json.loads(Path(request_file).read_text())
    steps: dict[str, Callable[[], str]] = {}
    for name in ("torch", request["package"]):
        steps[f"import {name}"] = partial(import_package, name)
    for name in request["extensions"]:
        steps[f"load {name}"] = partial(load_extension, name)
    for name, operators in request["operators"].items():
        steps[f"operators {name}"] = partial(find_operators, name, operators)
    versions = {"python": platform.python_version(), "cpu": platform.machine()}
    result: dict[str, Any] = {"steps": [], "operators": {}, "versions": versions}
    for name, work in steps.items():
        step = {"name": name, "ok": False, "detail": "did not finish"}
        result["steps"].append(step)
        Path(result_file).write_text(json.dumps(result))
        try:
            step.update(detail=work(), ok=True)
        except Exception as error:
            traceback.print_exc()
            step.update(detail=f"{type(error).__name__}: {error}")
        if name.startswith("import ") and step["ok"]:
            versions[name.removeprefix("import ")] = str(step["detail"])
        if "torch" not in versions:
            break
    else:
        counts = Counter(name.split("::")[0] for name in registered())
        result["operators"] = {name: counts[name] for name in request["operators"]}
    Path(result_file).write_text(json.dumps(result))
    return int(not all(step["ok"] for step in result["steps"]))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
