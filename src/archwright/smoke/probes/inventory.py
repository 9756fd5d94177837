"""What an environment holds, learnt without importing the engine."""

import json
import platform
from importlib import metadata
from pathlib import Path

from .verdict import Failure


def describe(package: str, others: list[str], output: str) -> str:
    try:
        engine = metadata.distribution(package)
    except metadata.PackageNotFoundError:
        raise Failure(f"{package} is not installed") from None
    versions = {"python": platform.python_version(), package: engine.version}
    for name in others:
        try:
            versions[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            versions[name] = "not installed"
    files = [str(file) for file in engine.files or ()]
    found = {"versions": versions, "site": str(engine.locate_file("")), "files": files}
    Path(output).write_text(json.dumps(found))
    return f"{package} {engine.version}"
