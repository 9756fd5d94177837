"""CPU and wall time of cold builds, beside upstream's own CMake project for 12.1a."""

import threading
from dataclasses import replace

from archwright.builder.compiling import UnitCompiler
from archwright.core.files import write_atomically
from archwright.core.machine import usable_cores, usable_memory
from archwright.core.scheduler import Scheduler
from archwright.plan.estimate import replay
from archwright.plan.unit import Unit
from archwright.retarget import assembler_from, retarget_library
from archwright.source import costs
from archwright.source.prepare import official_files
from archwright.store import cache
from builds.measuring import COMPILED, ENGINE, MODELS, Figure, archwright, engine, kept, scratch
from builds.survey import (
    FLASH_ATTENTION,
    RECORDED,
    attention_costs,
    attention_record,
    configured,
    our_costs,
    reaches,
    survey,
    total,
)

RECORDS = "recorded per-file times"


def baseline_figures() -> tuple[float, list[Figure]]:
    """Common files cost what ours do; the others are measured, or else scaled from the record."""
    files, ours = survey(), our_costs()
    recorded = costs.read_costs(RECORDED / "baseline.toml")
    measured = costs.read_costs(kept("baseline.toml"))
    both = [name for name in files.common if name in recorded and name in ours]
    scale = total(both, ours) / total(both, recorded)
    others = [name for name in files.baseline if name not in files.common]
    scaled = [name for name in others if name not in measured]
    parts = (
        total(files.common, ours),
        total((name for name in others if name in measured), measured),
        scale * total(scaled, recorded),
    )
    origin = f"{RECORDS}, scaled" if scaled else RECORDS
    return sum(parts), [
        Figure(f"baseline, {len(files.baseline)} files", f"{sum(parts):,.0f} s", origin=origin),
        Figure(f"  {len(files.common)} the same as ours", f"{parts[0]:,.0f} s", origin=RECORDS),
        Figure(
            f"  {len(others) - len(scaled)} compiled here", f"{parts[1]:,.0f} s", origin=RECORDS
        ),
        Figure(f"  {len(scaled)} scaled by {scale:.2f}", f"{parts[2]:,.0f} s", origin=origin),
    ]


def ratio(name: str, value: float, most: float, origin: str = "this run") -> Figure:
    return Figure(name, f"{value:.2f}", f"at most {most}", value <= most, origin)


def attention_seconds(*, whole: bool) -> float:
    return sum(cost.seconds for cost in attention_costs(whole=whole).values())


def cold() -> list[Figure]:
    """CPU time of the engine's own extensions and of retargeting, beside the baseline's."""
    names, (base, figures) = survey().ours, baseline_figures()
    ours, few = total(names, our_costs()), attention_seconds(whole=False)
    every = attention_seconds(whole=True)
    origin = RECORDS if attention_record(whole=False).is_file() else f"{RECORDS}, scaled"
    weakest = max(origin, figures[0].origin, key=len)
    return [
        Figure(f"ours, {len(names)} files", f"{ours:,.0f} s", origin=RECORDS),
        *figures,
        ratio("ours / baseline", ours / base, 0.7, figures[0].origin),
        Figure("retargeting FlashAttention 2", f"{few:,.0f} s", origin=origin),
        Figure("  with all its kernels", f"{every:,.0f} s", origin=origin),
        ratio("ours / baseline, each with that", (ours + few) / (base + every), 0.5, weakest),
    ]


def models() -> list[Figure]:
    """CPU time with --models gpt-oss,qwen-vl, beside the baseline and a full retarget."""
    files, each, (base, figures) = survey(), attention_costs(), baseline_figures()
    own, modules = total(files.models, our_costs()), total(files.models_attention, each)
    whole = base + attention_seconds(whole=True)
    count = len(files.models_attention)
    return [
        Figure(f"{len(files.models)} files", f"{own:,.0f} s", origin=RECORDS),
        Figure(f"{count} FlashAttention 2 modules", f"{modules:,.0f} s", origin=RECORDS),
        Figure("baseline and all modules", f"{whole:,.0f} s", origin=figures[0].origin),
        ratio("--models / that", (own + modules) / whole, 0.3, figures[0].origin),
    ]


def schedule() -> list[Figure]:
    """Wall time of the jobs over the larger of CPU time per core and the longest job."""
    files, known, modules = survey(), our_costs(), attention_costs()
    builds = {
        "full": [*(costs.cost_of(name, known) for name in files.ours), *modules.values()],
        "--models": [
            *(costs.cost_of(name, known) for name in files.models),
            *(modules[name] for name in files.models_attention),
        ],
    }
    machines = ((usable_cores(), usable_memory()), (20, 128e9), (64, 128e9), (64, 256e9))
    figures = []
    for build, jobs in builds.items():
        for cores, memory in machines:
            played = replay(jobs, cores, int(0.9 * memory))
            bound = max(played.cpu_seconds / cores, *(job.seconds for job in jobs))
            name = f"{build}, {cores} cores, {memory / 1e9:.0f} GB"
            name += f": {played.wall_seconds:,.0f} s / {bound:,.0f} s"
            figures.append(ratio(name, played.wall_seconds / bound, 1.15, f"replayed {RECORDS}"))
    return figures


def baseline() -> list[Figure]:
    """Compiles the baseline's files that differ from ours; resumes file by file."""
    record, common, lock = kept("baseline.toml"), survey().common, threading.Lock()
    measured, recorded = costs.read_costs(record), costs.read_costs(RECORDED / "baseline.toml")
    with cache.emptied("objects", "costs"), configured(engine(), patched=False) as space:
        compiler = UnitCompiler(space, Scheduler())

        def measure(unit: Unit) -> None:
            compiler.compile(replace(unit, cost=costs.cost_of(unit.name, recorded)))
            with lock:
                measured[unit.name] = compiler.compiled[compiler.job_name(unit)]
                write_atomically(record, costs.format_costs(measured))

        units = [unit for unit in space.units if unit.name not in {*common, *measured}]
        compiler.scheduler.expect({u.name: costs.cost_of(u.name, recorded) for u in units})
        compiler.scheduler.map(measure, units)
    return baseline_figures()[1]


def attention() -> list[Figure]:
    """Assembles FlashAttention 2 twice: with every kernel, and with those that vLLM launches."""
    request = engine()
    library = official_files(request.lock.official) / FLASH_ATTENTION
    assembler = assembler_from(request.lock.hosts[request.host].assembler)
    for whole in (False, True):
        with cache.emptied("retarget"), scratch() as folder:
            scheduler, wanted = Scheduler(), None if whole else reaches
            arguments = (request.recipe.target, assembler, scheduler)
            retarget_library(library, folder / library.name, *arguments, reaches=wanted)
        measured = {name.partition(", ")[2]: cost for name, cost in scheduler.measured.items()}
        write_atomically(attention_record(whole), costs.format_costs(measured))
    return cold()[-3:]


def cold_build(*options: str) -> list[Figure]:
    with scratch() as folder:
        run = archwright("build", *ENGINE, *options, "--out", folder, emptied=COMPILED)
    names = survey().models if options else survey().ours
    longest = max(costs.cost_of(name, our_costs()).seconds for name in names)
    bound = max(run.cpu_seconds / usable_cores(), longest)
    return [
        Figure("the whole command", str(run)),
        Figure(f"its {run.result['jobs']} jobs", f"{run.result['cpu_seconds']:,.0f} s CPU"),
        ratio(f"wall time / {bound:,.0f} s", run.seconds / bound, 1.15),
        Figure("SHA-256", run.result["sha256"]),
    ]


def full() -> list[Figure]:
    """A cold build of the GB10 wheel, which also records this machine's per-file times."""
    return cold_build()


def full_models() -> list[Figure]:
    """A cold build of the GB10 wheel with --models gpt-oss,qwen-vl."""
    return cold_build("--models", MODELS)
