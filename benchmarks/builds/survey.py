"""Which files each build compiles, found by configuring it, and what each file costs."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cache, partial
from pathlib import Path

from archwright.binary import fatbin, ptx
from archwright.builder.compiling import UnitCompiler
from archwright.builder.request import Request
from archwright.core.files import write_atomically
from archwright.core.scheduler import Cost, Scheduler
from archwright.plan.configure import Workspace, configure, workspace
from archwright.retarget.library import plan_library
from archwright.retarget.rules import Rules, read_rules
from archwright.source import costs
from archwright.source.diffs import parse_patch
from archwright.source.prepare import official_files
from builds.measuring import MODELS, engine, kept

RECORDED = Path(__file__).with_name("recorded")
FLASH_ATTENTION = "vllm/vllm_flash_attn/_vllm_fa2_C.abi3.so"


@dataclass(frozen=True)
class Survey:
    ours: list[str]
    baseline: list[str]
    common: list[str]
    """Compiled to 12.x machine code in both, from a source and headers that no patch touches."""
    models: list[str]
    models_attention: list[str]
    """The FlashAttention 2 modules that --models keeps."""
    reachable: dict[str, float]
    """The share of each module's PTX that is left once the unreachable kernels are traps."""


@contextmanager
def configured(request: Request, *, patched: bool = True) -> Iterator[Workspace]:
    patches = request.patches if patched else ()
    recipe, folder = request.recipe, request.release_folder
    with workspace(recipe, request.lock, patches, folder, "benchmark") as space:
        yield configure(space, request.defines, as_published=not patched)


def survey() -> Survey:
    record = kept("survey.json")
    if not record.is_file():
        write_atomically(record, json.dumps(asdict(_survey())))
    return Survey(**json.loads(record.read_text()))


def _survey() -> Survey:
    touched = {f"../src/{c.path}" for patch in engine().patches for c in parse_patch(patch)}
    with configured(engine()) as space:
        compiler = UnitCompiler(space, Scheduler())
        ours = [unit.name for unit in space.units]
        reads = {unit.name: _normal(compiler.inputs(unit)) for unit in space.units}
    with configured(engine(), patched=False) as space:
        baseline = [unit.name for unit in space.units]
        native = [unit.name for unit in space.units if _only_for_12x(unit.argv)]
    common = [name for name in native if reads.get(name) and touched.isdisjoint(reads[name])]
    with configured(few := engine(MODELS)) as space:
        models = [unit.name for unit in space.units]
    library = official_files(few.lock.official) / FLASH_ATTENTION
    keep = partial(few.selection.keeps_module, FLASH_ATTENTION)
    steps = enumerate(plan_library(library, few.recipe.target, keep), 1)
    modules = [f"module {number}" for number, step in steps if step.fate == "assembled"]
    shares = {}
    with library.open("rb") as stream:
        for number, step in enumerate(plan_library(library, few.recipe.target), 1):
            text = fatbin.read_payload(stream, step.images[0])
            shares[f"module {number}"] = len(ptx.with_traps(text, reaches)) / len(text)
    return Survey(ours, baseline, common, models, modules, shares)


def reaches(kernel: str) -> bool:
    return _rules().reaches(engine().recipe.target, kernel)


@cache
def _rules() -> Rules:
    return read_rules(engine().release_folder)


def _normal(names: list[str]) -> set[str]:
    return {os.path.normpath(name) for name in names}


def _only_for_12x(argv: tuple[str, ...]) -> bool:
    return all(code.startswith("sm_12") for code in re.findall(r"code=(\w+)", " ".join(argv)))


def our_costs() -> dict[str, Cost]:
    """This machine's if it has compiled every file, and otherwise all from the release's record."""
    recorded = costs.recorded_costs(engine().release_folder)
    measured = costs.measured_costs(engine().recipe)
    return recorded | measured if measured.keys() >= set(survey().ours) else recorded


def attention_costs(*, whole: bool = False) -> dict[str, Cost]:
    """With every kernel, or with those that we keep.

    Unless `benchmark -- attention` has measured them, the record of whole modules is scaled: to
    the machine that `our_costs` is from, and to the PTX that is kept.
    """
    if measured := costs.read_costs(attention_record(whole)):
        return measured
    files, ours = survey(), our_costs()
    recorded = costs.recorded_costs(engine().release_folder)
    speed = total(files.common, ours) / total(files.common, recorded)
    return {
        name: Cost(cost.seconds * speed * (1 if whole else files.reachable[name]), cost.memory)
        for name, cost in costs.read_costs(RECORDED / "flash-attention.toml").items()
    }


def attention_record(whole: bool) -> Path:
    return kept(f"attention-{'whole' if whole else 'kept'}.toml")


def total(names: Iterable[str], known: Mapping[str, Cost]) -> float:
    return sum(costs.cost_of(name, known).seconds for name in names)
