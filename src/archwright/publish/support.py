"""The record of how far each recipe has been proven, and the table that is made from it."""

from pathlib import Path

from pydantic import BaseModel

from archwright.core.errors import InputError
from archwright.core.files import read_text, sha256_file, write_atomically
from archwright.core.machine import Cpu
from archwright.core.models import Model, parse_json, validate
from archwright.core.resources import data_folder
from archwright.gpu.catalog import gpus_for
from archwright.recipe.catalog import all_recipes
from archwright.recipe.manifest import require_manifest
from archwright.store import evidence
from archwright.store.pins import Sha256

STAGES = ("planned", "canary", "built", "audited", "emulated", "run")


class Result(Model):
    engine: str
    """`canary` for the canary of this architecture and CPU."""
    arch: str
    cpu: Cpu
    stage: str
    on: str = ""
    wheel: Sha256 | None = None
    models: tuple[str, ...] = ()

    @property
    def subject(self) -> tuple[object, ...]:
        return (self.engine, self.arch, self.cpu, self.models, self.wheel is None)


class Record(Model):
    format: int = 1
    results: tuple[Result, ...] = ()


class _PlanOutput(BaseModel):
    ok: bool
    engine: str
    arch: str
    cpu: Cpu
    patches: list[str]


def record_path() -> Path:
    return data_folder("recipes") / "results.json"


def read_record(path: Path) -> Record:
    return validate(Record, parse_json(read_text(path), path), path) if path.exists() else Record()


def results_in(path: Path) -> list[Result]:
    """What is proven by the output of `plan --json`, or by this machine's evidence of a wheel."""
    if path.suffix != ".whl":
        plan = validate(_PlanOutput, parse_json(read_text(path), path), path)
        if not (plan.ok and plan.patches):
            raise InputError(f"{path} is not a clean plan of a patched recipe")
        return [Result(engine=plan.engine, arch=plan.arch, cpu=plan.cpu, stage="planned")]
    manifest, digest = require_manifest(path), sha256_file(path)
    if (
        manifest.made_by != "build"
        or not manifest.recipe
        or (manifest.lock and manifest.lock.custom)
    ):
        raise InputError(f"{path.name} was not built from a recipe alone")
    return [
        Result(
            engine=manifest.recipe.folder or manifest.recipe.engine,
            arch=manifest.arch,
            cpu=manifest.cpu,
            stage=proof.stage,
            on=proof.on,
            wheel=digest,
            models=manifest.models,
        )
        for proof in evidence.proofs_of(digest)
        if proof.ok
    ]


def add_results(path: Path, results: list[Result]) -> None:
    """Keep `results`, in place of those of an earlier plan or wheel of the same recipe."""
    subjects = {result.subject for result in results}
    kept = [result for result in read_record(path).results if result.subject not in subjects]
    lines = sorted(
        {f"  {result.model_dump_json(exclude_defaults=True)}" for result in kept + results}
    )
    write_atomically(path, '{"format": 1, "results": [\n' + ",\n".join(lines) + "\n]}\n")


def _cell(results: list[Result], engine: str, stage: str) -> str:
    if stage == "canary":
        engine, stage = "canary", "audited"
    found = [result for result in results if (result.engine, result.stage) == (engine, stage)]
    best = [result for result in found if not result.models] or found
    if not best:
        return "no"
    text = "; ".join(sorted({result.on for result in best})) if stage == "run" else "yes"
    return text + (" (`--models`)" if best[0].models else "")


def support_rows(record: Record) -> list[dict[str, str]]:
    rows = []
    for recipe in (file.recipe for file in all_recipes()):
        results = [r for r in record.results if (r.arch, r.cpu) == (recipe.arch, recipe.cpu)]
        gpus = ", ".join(gpu.id for gpu in gpus_for(recipe.target) if recipe.cpu in gpu.cpus)
        cells = {stage: _cell(results, recipe.engine, stage) for stage in STAGES}
        rows.append(
            {"vLLM": recipe.engine, "arch": recipe.arch, "CPU": recipe.cpu, "GPUs": gpus, **cells}
        )
    return rows


def support_table(record: Record) -> str:
    rows = support_rows(record)
    lines = [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
