"""archwright inside the image, in an environment of its own that borrows the engine's Python."""

from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import archwright
from archwright.core import progress
from archwright.core.files import write_atomically
from archwright.core.machine import CPUS, Cpu
from archwright.core.models import Model, read_model
from archwright.core.resources import data_folder
from archwright.environment.layout import Runtime
from archwright.environment.site_packages import place_wheels, site_of
from archwright.publish.image.settings import RUNTIME, TOOLS
from archwright.publish.image.tree import File, Link, Tree, inside, read_tree
from archwright.recipe.model import Recipe
from archwright.recipe.resolving import resolve_wheels
from archwright.store import downloads
from archwright.store.index import Platform
from archwright.store.pins import Pin

LOCK_NAME = "tools.lock.json"

_LAUNCHER = f"#!{TOOLS}/bin/python -I\nfrom archwright.cli.main import main\n\nmain()\n"


class ToolsLock(Model):
    """archwright's own dependencies."""

    format: int = 1
    python: str
    wheels: dict[Cpu, tuple[Pin, ...]]


def version() -> str:
    return metadata.version("archwright")


def read_tools_lock() -> ToolsLock:
    path = data_folder("docker") / LOCK_NAME
    return read_model(ToolsLock, path)


def lock_tools(recipe: Recipe) -> Path:
    """Pin the newest dependencies for the Python and glibc of `recipe`."""
    wheels = {cpu: resolve_wheels(_requirements(), _platform(recipe, cpu), {}) for cpu in CPUS}
    lock = ToolsLock(python=recipe.python, wheels=wheels)
    path = data_folder("docker") / LOCK_NAME
    write_atomically(path, lock.model_dump_json(indent=1, exclude_none=True) + "\n")
    return path


def unmet(requirements: list[str], pins: tuple[Pin, ...]) -> list[str]:
    versions = {pin.name: pin.version for pin in pins}
    return [
        str(item)
        for item in map(Requirement, requirements)
        if not (found := versions.get(canonicalize_name(item.name))) or found not in item.specifier
    ]


def tool_pins(recipe: Recipe, cpu: Cpu) -> tuple[Pin, ...]:
    lock = read_tools_lock()
    if lock.python == recipe.python and not unmet(_requirements(), lock.wheels[cpu]):
        return lock.wheels[cpu]
    progress.note(
        f"{LOCK_NAME} does not fit, so archwright's dependencies are resolved anew, and a later "
        "image may differ; `archwright image --lock-tools` pins them"
    )
    return resolve_wheels(_requirements(), _platform(recipe, cpu), {})


def dependencies_tree(pins: tuple[Pin, ...], recipe: Recipe, cpu: Cpu, work: Path) -> Tree:
    place_wheels(downloads.fetch_all(pins), work, TOOLS, _platform(recipe, cpu))
    home = Runtime(RUNTIME).system / "bin"
    return {
        **read_tree(work, TOOLS),
        inside(TOOLS / "bin/python"): Link(str(home / f"python{recipe.python}")),
        inside(TOOLS / "pyvenv.cfg"): File(
            f"home = {home}\ninclude-system-site-packages = false\n".encode()
        ),
    }


def own_tree(recipe: Recipe) -> Tree:
    """The archwright that is running. A checkout and its installed wheel give the same files."""
    site = site_of(TOOLS, recipe.python)
    tree = read_tree(Path(archwright.__file__).parent, site / "archwright")
    for name in ("cmake", "docker", "patches", "recipes"):
        tree |= read_tree(data_folder(name), site / "archwright/data" / name)
    about = f"Metadata-Version: 2.1\nName: archwright\nVersion: {version()}\n"
    about += "".join(f"Requires-Dist: {line}\n" for line in _requirements())
    return {
        **{
            name: entry
            for name, entry in tree.items()
            if isinstance(entry, File) and "/__pycache__/" not in name
        },
        inside(site / f"archwright-{version()}.dist-info/METADATA"): File(about.encode()),
        "usr/local/bin/archwright": File(_LAUNCHER.encode(), executable=True),
    }


def _requirements() -> list[str]:
    return sorted(line for line in metadata.requires("archwright") or () if "extra ==" not in line)


def _platform(recipe: Recipe, cpu: Cpu) -> Platform:
    return Platform(cpu, recipe.python, recipe.packages.runtime_glibc)
