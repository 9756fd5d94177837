"""Compiles an architecture's FP4, scaled_mm and MLA files, and every file that 12.0f lacks.

    python tests/compile_gated.py ARCH [--jobs N] [--list]

These differ most between the Blackwell GPUs, and take a fraction of a whole build's time. Each
object must hold machine code for the GPU. A later build takes them from the cache.
"""

import argparse
import re
import sys
from contextlib import contextmanager

from archwright.binary.fatbin import read_modules
from archwright.binary.placement import place
from archwright.builder.compiling import UnitCompiler
from archwright.builder.request import request_for
from archwright.cli.output import say, show_event, show_table
from archwright.core import progress
from archwright.core.errors import ArchwrightError
from archwright.core.scheduler import Scheduler
from archwright.gpu.catalog import find_driver
from archwright.plan.configure import configure, workspace
from archwright.recipe.catalog import find_recipe

GATED = re.compile(r"fp4|scaled_mm|grouped_mm|/mla/")


def codes_of(unit, target):
    """What the GPU would take from each module; None where that is not machine code."""
    modules = [module for module in read_modules(unit.object) if module.images]
    placed = [place(module, target.capability, find_driver("580")) for module in modules]
    return {str(each.image) if each.state == "native" else None for each in placed}


@contextmanager
def configured(arch, cpu=None):
    request = request_for(find_recipe(arch, None, cpu, None))
    folder = request.release_folder
    with workspace(request.recipe, request.lock, request.patches, folder, "gated") as space:
        yield configure(space, request.defines)


def names_in(arch, cpu):
    with configured(arch, cpu) as space:
        return {unit.name for unit in space.units}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arch")
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--list", action="store_true", help="name the files and compile none")
    options = parser.parse_args()
    recipe = find_recipe(options.arch).recipe
    common = names_in("12.0f", recipe.cpu)
    with configured(options.arch) as space:
        compiler = UnitCompiler(space, Scheduler(options.jobs))
        units = [
            unit
            for unit in space.units
            if (GATED.search(unit.name) or unit.name not in common) and unit.name.endswith(".cu")
        ]
        if options.list:
            say("\n".join(unit.name for unit in units))
            return 0
        compiler.compile_all(units)
        codes = {unit.name: codes_of(unit, recipe.target) for unit in units}
    rows = []
    for name, found in codes.items():
        cost = compiler.compiled.get(name)
        spent = f"{cost.seconds:.0f} s, {cost.memory / 1e9:.1f} GB" if cost else "cached"
        rows.append((name, ", ".join(code or "NOT NATIVE" for code in found) or "host code", spent))
    show_table((recipe.name, "Code", "Cost"), rows)
    every = set().union(*codes.values())
    return 0 if every and None not in every else 1


if __name__ == "__main__":
    try:
        with progress.listening(show_event):
            sys.exit(main())
    except ArchwrightError as error:
        sys.exit(f"error: {error}")
