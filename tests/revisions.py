"""Records what each wheel version is made from, in recipes/revisions.json.

tests/recipe/test_revisions.py fails when the record no longer holds. `./nox -s revisions` adds new
versions, and with `-- --replace` also rewrites versions that have not been released yet.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from archwright.builder.pipeline import build_wheel
from archwright.builder.request import request_for
from archwright.core.files import digest_of, sha256_file, tree_digest
from archwright.core.machine import host_cpu
from archwright.core.models import read_toml
from archwright.core.resources import data_folder
from archwright.core.scheduler import Scheduler
from archwright.recipe.catalog import CANARY, find_recipe, recipes_of, releases
from archwright.recipe.stable import stable_dict

RECORD = data_folder("recipes") / "revisions.json"
ADVICE = (
    "Raise `revision` in release.toml, or in a recipe that sets it, then run `./nox -s revisions`. "
    "If the version has not been released, run `./nox -s revisions -- --replace` instead."
)


def recorded():
    return json.loads(RECORD.read_text())


def inputs_digest(file):
    """Of the data that decides the bytes of a recipe's wheels, pruned and retargeted ones too."""
    cmake = data_folder("cmake")
    tables = [file.release_folder / name for name in ("models.toml", "retarget.toml")]
    return digest_of(
        [
            stable_dict(file.recipe),
            file.lock().digest,
            [patch.sha256 for patch in file.patches()],
            [read_toml(path) for path in tables if path.exists()],
            tree_digest(cmake, skip=None if file.recipe.folder else cmake / CANARY),
        ]
    )


def shipped_inputs():
    files = [
        file.for_cpu(cpu)
        for engine in [*releases(), CANARY]
        for file in recipes_of(engine)
        for cpu in (file.recipe.cpu, *file.recipe.other_cpus)
        if not file.recipe.planned_only
    ]
    return {
        f"{file.recipe.package} {file.recipe.version()} {file.recipe.cpu}": inputs_digest(file)
        for file in files
    }


def canary_bytes(wheel):
    """The canary stands in for the engine when archwright's own code changes a wheel."""
    return {f"{wheel.name} built on {host_cpu()}": sha256_file(wheel)}


def changed(record, current):
    return [name for name, digest in current.items() if record.get(name, digest) != digest]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replace", action="store_true")
    replace = parser.parse_args().replace
    with tempfile.TemporaryDirectory() as folder:
        built = build_wheel(request_for(find_recipe("12.1a", CANARY)), Path(folder), Scheduler())
        current = shipped_inputs() | canary_bytes(built.wheel)
    if (names := changed(recorded(), current)) and not replace:
        sys.exit("\n".join(["These have changed under the same version:", *names, ADVICE]))
    RECORD.write_text(json.dumps(recorded() | current, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
