"""Configures the engine's CMake project with the locked toolchain, and lists what it compiles."""

import json
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.version import Version

from archwright.core import process, progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.files import remove
from archwright.core.machine import Cpu
from archwright.core.resources import data_folder
from archwright.plan import cmake_driver
from archwright.plan.commands import read_units
from archwright.plan.native import native_units
from archwright.plan.project import ConfiguredProject
from archwright.plan.unit import Unit
from archwright.recipe.lock import Lock
from archwright.recipe.manifest import Patch
from archwright.recipe.model import Recipe
from archwright.source import costs
from archwright.source.prepare import borrow, prepare_source
from archwright.store import cache
from archwright.toolchain.install import Toolchain, ensure_toolchain


@dataclass(frozen=True)
class Workspace:
    """The folder of one build, laid out alike on every machine."""

    recipe: Recipe
    lock: Lock
    toolchain: Toolchain
    root: Path
    release_folder: Path
    units: tuple[Unit, ...] = ()
    """Those of the recipe's targets; empty until it is configured."""
    output: str = ""
    """What CMake printed while configuring."""

    @property
    def source(self) -> Path:
        return self.root / "src"

    @property
    def build(self) -> Path:
        return self.root / "build"

    @property
    def log(self) -> Path:
        return cache.area("logs") / f"{self.root.name}.log"

    @property
    def trace(self) -> Path:
        """CMake's trace of the top CMakeLists.txt, in JSON lines with variables expanded."""
        return self.root / "trace.json"

    @property
    def changed_commands(self) -> Path:
        """The commands that replace CMake's own, by object file."""
        return self.root / "changed-commands.json"

    @property
    def project(self) -> ConfiguredProject:
        cuda = Version(self.recipe.cuda)
        return ConfiguredProject(
            arch=self.recipe.target,
            cuda=(cuda.major, cuda.minor),
            source=self.source,
            build=self.build,
            trace=self.trace,
            units=self.units,
            preprocessor=self.toolchain.tool("g++"),
            environment=self.environment(),
        )

    def environment(self, **extra: str) -> dict[str, str]:
        externals = {
            str(external.variable): str(self.root / "externals" / name)
            for name, external in self.recipe.built_externals.items()
        }
        return self.toolchain.environment(
            **externals,
            ARCHWRIGHT_WORK=str(self.root),
            HOME=str(self.root / "tmp"),
            TMPDIR=str(self.root / "tmp"),
            TORCH_CUDA_ARCH_LIST=self.recipe.arch,
            **extra,
        )

    def drive_cmake(self, environment: Mapping[str, str], **request: Any) -> process.Completed:
        tools = self.lock.hosts[self.toolchain.host].wheels
        request |= {
            "cmake": self.toolchain.cmake,
            "cmake_version": next(pin.version for pin in tools if pin.name == "cmake"),
            "source": self.source,
            "build": self.build,
            "environment": environment,
        }
        file = self.root / "request.json"
        file.write_text(json.dumps(request, default=str))
        driver = [sys.executable, "-m", cmake_driver.__name__, str(file)]
        return process.run(driver, env=os.environ, cwd=self.root, log=self.log, check=False)


@contextmanager
def workspace(
    recipe: Recipe,
    lock: Lock,
    patches: Sequence[Patch],
    release_folder: Path,
    label: str = "",
    host: Cpu | None = None,
) -> Iterator[Workspace]:
    """A fresh workspace with the patched source, ours alone during the block.

    It is deleted afterwards, unless the block fails. Builds with different labels run side by side.
    """
    toolchain = ensure_toolchain(recipe, lock, host)
    root = cache.area("work") / "-".join(filter(None, (recipe.name, label)))
    with cache.exclusive(root):
        space = Workspace(recipe, lock, toolchain, root, release_folder)
        fill_workspace(space, patches)
        yield space
        remove(root)


def fill_workspace(space: Workspace, patches: Sequence[Patch]) -> None:
    """Empty the workspace's folder, and put the patched source in it."""
    remove(space.root)
    (space.root / "tmp").mkdir(parents=True)
    (space.root / "toolchain").symlink_to(space.toolchain.root)
    space.log.unlink(missing_ok=True)
    with progress.step(f"Preparing the source, with {len(patches)} patches"):
        prepare_source(space.recipe, space.lock, patches, space.source)


def configure(
    space: Workspace, defines: Mapping[str, str] | None = None, *, as_published: bool = False
) -> Workspace:
    """Run CMake, with `defines` beside the recipe's, and return the workspace with its units.

    Unless `as_published`, each unit's command is made to give machine code for the GPU.
    """
    borrow(space.recipe, space.lock, space.toolchain, space.root / "borrowed")
    space = run_cmake(space, defines)
    units = space.units if as_published else native_units(space.project)
    changed = {str(unit.object): (unit.argv, unit.asked) for unit in units if unit.asked}
    space.changed_commands.write_text(json.dumps(changed))
    return replace(space, units=units)


def run_cmake(space: Workspace, defines: Mapping[str, str] | None = None) -> Workspace:
    """Configure the project, and return the workspace with the commands as CMake wrote them."""
    with progress.step(f"Configuring for {space.recipe.arch}"):
        result = space.drive_cmake(
            space.environment(),
            toolchain=data_folder("cmake") / "toolchain.cmake",
            defines={**_defines(space), **(defines or {})},
            arguments=[
                *(
                    "-GNinja",
                    "-Wno-dev",
                    "--no-warn-unused-cli",
                    "--trace-expand",
                    "--trace-format=json-v1",
                ),
                f"--trace-source={space.source / 'CMakeLists.txt'}",
                f"--trace-redirect={space.trace}",
            ],
        )
        if result.returncode:
            raise ArchwrightError("CMake could not configure the project", log=space.log)
    space.changed_commands.unlink(missing_ok=True)
    return replace(with_units(space), output=result.output)


def with_units(space: Workspace) -> Workspace:
    """The workspace with the units that it had when it was last configured."""
    known, ninja = costs.known_costs(space.recipe, space.release_folder), space.toolchain.ninja
    file = space.changed_commands
    changed = json.loads(file.read_text()) if file.exists() else {}
    units = []
    for unit in read_units(space.source, space.build, space.recipe.targets, ninja, known):
        argv, asked = changed.get(str(unit.object), (unit.argv, None))
        units.append(replace(unit, argv=tuple(argv), asked=asked))
    return replace(space, units=tuple(units))


def _defines(space: Workspace) -> dict[str, str]:
    tools = space.toolchain
    torch = tools.target_site / "torch/share/cmake"
    launcher = f"{sys.executable};-I;-S;{Path(__file__).with_name('launcher.py')}"
    defines = {
        "CMAKE_MAKE_PROGRAM": str(tools.ninja),
        "CMAKE_EXPORT_COMPILE_COMMANDS": "ON",
        "CMAKE_CXX_SCAN_FOR_MODULES": "OFF",
        "CMAKE_CXX_COMPILER_LAUNCHER": launcher,
        "CMAKE_CUDA_COMPILER_LAUNCHER": launcher,
        "FETCHCONTENT_FULLY_DISCONNECTED": "ON",
        "Python_EXECUTABLE": str(tools.python),
        "Torch_DIR": str(torch / "Torch"),
        "Caffe2_DIR": str(torch / "Caffe2"),
    }
    places = {"python": tools.python, "site": tools.site, "borrowed": space.root / "borrowed"}
    for name, value in space.recipe.project.defines.items():
        if "]===]" in value:
            raise InputError(f"project.defines.{name} cannot hold ']===]', which ends CMake's text")
        defines[name] = re.sub(r"\{(python|site|borrowed)\}", lambda m: str(places[m[1]]), value)
    return defines
