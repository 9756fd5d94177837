"""The recorded time and peak memory of each source file, from which jobs are scheduled."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from archwright.core.errors import InputError
from archwright.core.files import write_atomically
from archwright.core.models import Model, read_model
from archwright.core.scheduler import Cost
from archwright.recipe.catalog import release_file
from archwright.recipe.model import Recipe
from archwright.store import cache

_HEADROOM = 1.15
_LIKELY_HEAVY = re.compile(r"cutlass|_sm\d{2,3}|machete")


class CostTable(Model):
    format: int = 1
    files: dict[str, tuple[float, float]]
    """CPU seconds and gigabytes, by source file."""


def read_costs(path: Path) -> dict[str, Cost]:
    table = read_model(CostTable, path).files if path.is_file() else {}
    return {
        name: Cost(seconds, int(gigabytes * 1e9)) for name, (seconds, gigabytes) in table.items()
    }


def local_costs_path(recipe: Recipe) -> Path:
    return cache.area("costs") / f"{recipe.name}.toml"


def measured_costs(recipe: Recipe) -> dict[str, Cost]:
    """What this machine has measured. A damaged record is no reason to stop a build."""
    try:
        return read_costs(local_costs_path(recipe))
    except InputError:
        return {}


def recorded_costs(release_folder: Path) -> dict[str, Cost]:
    """The costs that the release, or else the nearest one, was shipped with."""
    file = release_file(release_folder, "costs.toml")
    return read_costs(file) if file else {}


def known_costs(recipe: Recipe, release_folder: Path) -> dict[str, Cost]:
    """The release's recorded costs, overlaid by what this machine has measured."""
    return recorded_costs(release_folder) | measured_costs(recipe)


def cost_of(name: str, known: Mapping[str, Cost]) -> Cost:
    """The cost of this file, or of one of that name in another folder, or else a guess."""
    namesakes = (cost for other, cost in known.items() if Path(other).name == Path(name).name)
    if cost := known.get(name) or max(namesakes, key=lambda each: each.memory, default=None):
        return Cost(cost.seconds, int(cost.memory * _HEADROOM))
    if name.endswith(".cu") and _LIKELY_HEAVY.search(name):
        return Cost(150, 8 * 10**9)
    return Cost(30, 10**9)


def format_costs(costs: Mapping[str, Cost]) -> str:
    lines = (
        f"{json.dumps(name, ensure_ascii=False)} = [{cost.seconds:.1f}, {cost.memory / 1e9:.2f}]\n"
        for name, cost in sorted(costs.items())
    )
    return "format = 1\n\n[files]\n" + "".join(lines)


def remember(recipe: Recipe, name: str, cost: Cost) -> None:
    path = local_costs_path(recipe)
    with cache.exclusive(path):
        write_atomically(path, format_costs(measured_costs(recipe) | {name: cost}))
