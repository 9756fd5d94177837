"""What is left to compile when the cache holds the release before."""

from archwright.builder.compiling import UnitCompiler
from archwright.builder.new_release import find_or_start
from archwright.builder.request import request_for
from archwright.core.scheduler import Scheduler
from builds.measuring import Figure, engine
from builds.survey import configured

BEFORE = "0.34.0"


def next_release() -> list[Figure]:
    """Configures 0.34.0 and 0.35.0, and compares what the object cache would compare."""
    new = engine()
    old = request_for(find_or_start(new.recipe.arch, BEFORE, None, None))
    with configured(old) as before, configured(new) as after:
        earlier, later = UnitCompiler(before, Scheduler()), UnitCompiler(after, Scheduler())
        # Finding a file's headers takes a preprocessor run, so first the rest must agree.
        commands = {earlier.identity(unit, ()): unit for unit in before.units}
        alike = [(commands.get(later.identity(unit, ())), unit) for unit in after.units]
        kept = [
            unit
            for twin, unit in alike
            if twin
            and (inputs := later.inputs(unit))
            and earlier.identity(twin, earlier.inputs(twin)) == later.identity(unit, inputs)
        ]
    whole, saved = (sum(unit.cost.seconds for unit in units) for units in (after.units, kept))
    assemblers = [request.lock.hosts[request.host].assembler for request in (old, new)]
    return [
        Figure(f"files that {BEFORE} leaves in the cache", f"{len(kept)} of {len(after.units)}"),
        Figure("the others", f"{whole - saved:,.0f} s of {whole:,.0f} s", origin="per-file times"),
        Figure("the assembler", " to ".join(pin.version for pin in assemblers if pin)),
    ]
