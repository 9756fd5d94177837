"""Lists the compile commands that CMake wrote for the targets to be built."""

import json
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from archwright.core import process
from archwright.core.scheduler import Cost
from archwright.plan.unit import Unit
from archwright.source.costs import cost_of


def read_units(
    source: Path, build: Path, targets: Sequence[str], ninja: Path, costs: Mapping[str, Cost]
) -> Iterator[Unit]:
    """The units of `targets`, and of the object or static libraries that those are made from."""
    needed = {target: _inputs(ninja, build, target) for target in targets}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        argv = tuple(shlex.split(entry["command"]))
        file, compiled = Path(entry["file"]), build / argv[argv.index("-o") + 1]
        folders = compiled.relative_to(build).parts
        target = next(part for part in folders if part.endswith(".dir")).removesuffix(".dir")
        users = () if target in targets else tuple(t for t in targets if compiled in needed[t])
        if target in targets or users:
            name = os.path.relpath(file, source if file.is_relative_to(source) else build.parent)
            yield Unit(name, target, file, compiled, argv, cost_of(name, costs), users)


def _inputs(ninja: Path, build: Path, target: str) -> set[Path]:
    """Every file that ninja makes or reads for a target; none if there is no such target."""
    listing = process.run([ninja, "-t", "inputs", target], cwd=build, check=False)
    return set() if listing.returncode else {build / name for name in shlex.split(listing.output)}
