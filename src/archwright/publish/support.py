"""The record of how far each recipe has been proven, and the table that is made from it."""

from functools import cached_property
from pathlib import Path

from pydantic import BaseModel

from archwright.core import progress
from archwright.core.errors import InputError
from archwright.core.files import sha256_file, write_atomically
from archwright.core.machine import Cpu
from archwright.core.models import Model, read_model
from archwright.core.resources import data_folder
from archwright.gpu.catalog import gpus_for
from archwright.recipe.catalog import CANARY, all_recipes, find_recipe
from archwright.recipe.manifest import require_manifest
from archwright.recipe.patch import patches_digest
from archwright.store import evidence
from archwright.store.pins import Sha256

STAGES = ("planned", "canary", "built", "audited", "emulated", "rehearsed", "computed", "run")


class Result(Model):
    engine: str
    """`canary` for the canary of this architecture and CPU."""
    arch: str
    cpu: Cpu
    stage: str
    on: str = ""
    model: str = ""
    """The model that was rehearsed."""
    arguments: str = ""
    """The vLLM arguments that its rehearsal needed beyond `serve`'s own."""
    wheel: Sha256 | None = None
    models: tuple[str, ...] = ()
    """The names given to `--models`; empty for the whole engine."""
    lock: Sha256 | None = None
    patches: Sha256 | None = None
    """This and `lock` are the digests of what was proven. Format 1 has neither."""

    @property
    def subject(self) -> tuple[object, ...]:
        return (self.engine, self.arch, self.cpu, self.models, self.wheel is None)

    @cached_property
    def lapsed(self) -> bool:
        """Whether the recipe's lock or patches have changed since, or the recipe is gone."""
        try:
            file = find_recipe(self.arch, self.engine, self.cpu)
            return (self.lock, self.patches) != (file.lock().digest, patches_digest(file.patches()))
        except InputError:
            return True

    @property
    def check(self) -> tuple[object, ...]:
        return (self.wheel, self.stage, self.on, self.model)

    def replaces(self, old: "Result") -> bool:
        """Whether `old` is dropped. A lapsed result stays until its stage is proven again."""
        if self.wheel and self.wheel == old.wheel:
            # The wheel's other results may come from other machines.
            return self.check == old.check
        same_inputs = (self.lock, self.patches) == (old.lock, old.patches)
        proven_again = self.stage == old.stage and not self.lapsed
        return self.subject == old.subject and (same_inputs or proven_again)


class FailedCheck(Result):
    """A check that failed. It is not recorded, and withdraws an earlier pass of the same wheel."""

    def replaces(self, old: Result) -> bool:
        return self.check == old.check


class SupportRecord(Model):
    format: int = 2
    results: tuple[Result, ...] = ()


class _PlanOutput(BaseModel):
    ok: bool
    engine: str
    arch: str
    cpu: Cpu
    patches: list[str]
    patches_digest: Sha256 | None = None
    lock_digest: Sha256 | None = None
    custom: bool = False
    models: tuple[str, ...] = ()


def record_path() -> Path:
    return data_folder("recipes") / "results.json"


def read_record(path: Path) -> SupportRecord:
    return read_model(SupportRecord, path) if path.exists() else SupportRecord()


def results_in(path: Path) -> list[Result]:
    """What is proven by the output of `plan --json`, or by this machine's evidence of a wheel."""
    results = _wheel_results(path) if path.suffix == ".whl" else [_plan_result(path)]
    if all(isinstance(result, FailedCheck) for result in results):
        progress.note(f"warning: this machine has no record that {path.name} passed any stage")
    elif results[0].lapsed:
        progress.note(f"warning: {path.name} does not match the recipe's current lock and patches")
    return results


def _plan_result(path: Path) -> Result:
    plan = read_model(_PlanOutput, path)
    if not (plan.ok and plan.patches):
        raise InputError(f"{path} is not a clean plan of a patched recipe")
    if plan.custom:
        raise InputError(
            f"{path} is a plan of your own source or patches, so it does not prove the recipe",
            fix="Plan again without --source, --patch or --pr.",
        )
    return Result(
        engine=plan.engine,
        arch=plan.arch,
        cpu=plan.cpu,
        stage="planned",
        models=plan.models,
        lock=plan.lock_digest,
        patches=plan.patches_digest,
    )


def _wheel_results(path: Path) -> list[Result]:
    manifest, digest = require_manifest(path, any_name=True), sha256_file(path)
    recipe, lock = manifest.recipe, manifest.lock
    if manifest.made_by != "build" or not recipe or (lock and lock.custom):
        raise InputError(f"{path.name} was not built from a recipe alone")
    return [
        (Result if proof.ok else FailedCheck)(
            engine=recipe.folder or recipe.engine,
            arch=manifest.arch,
            cpu=manifest.cpu,
            stage=proof.stage,
            on=proof.on,
            model=proof.model,
            arguments=proof.arguments,
            wheel=digest,
            models=manifest.models,
            lock=lock.digest if lock else None,
            patches=patches_digest(manifest.patches),
        )
        for proof in evidence.proofs_of(digest)
    ]


def add_results(path: Path, results: list[Result]) -> None:
    """Add `results` to the record, and drop the older ones that they replace."""
    kept = [old for old in read_record(path).results if not any(r.replaces(old) for r in results)]
    kept += [result for result in results if not isinstance(result, FailedCheck)]
    lines = sorted({f"  {result.model_dump_json(exclude_defaults=True)}" for result in kept})
    write_atomically(path, '{"format": 2, "results": [\n' + ",\n".join(lines) + "\n]}\n")


def _cell(results: list[Result], engine: str, stage: str) -> str:
    if stage == "canary":
        engine, stage = CANARY, "audited"
    found = [result for result in results if (result.engine, result.stage) == (engine, stage)]
    if not found:
        return "no"
    lapsed, partial = min((result.lapsed, bool(result.models)) for result in found)
    best = [result for result in found if (result.lapsed, bool(result.models)) == (lapsed, partial)]
    if stage in ("rehearsed", "computed", "run"):
        text = ("lapsed: " if lapsed else "") + _machines(best)
    else:
        text = "lapsed" if lapsed else "yes"
    return text + (" (`--models`)" if partial else "")


def _model(result: Result) -> str:
    return f"{result.model} (with `{result.arguments}`)" if result.arguments else result.model


def _machines(results: list[Result]) -> str:
    """A description such as `gpt-oss-20b, qwen3-vl on GB10, driver 580`."""
    parts = []
    for machine in sorted({result.on for result in results}):
        models = ", ".join(sorted({_model(r) for r in results if r.on == machine and r.model}))
        parts.append(f"{models} on {machine}" if models else machine)
    return "; ".join(parts)


def support_rows(record: SupportRecord) -> list[dict[str, str]]:
    rows = []
    for recipe in (file.recipe for file in all_recipes()):
        results = [r for r in record.results if (r.arch, r.cpu) == (recipe.arch, recipe.cpu)]
        gpus = ", ".join(gpu.id for gpu in gpus_for(recipe.target) if recipe.cpu in gpu.cpus)
        cells = {stage: _cell(results, recipe.engine, stage) for stage in STAGES}
        rows.append(
            {"vLLM": recipe.engine, "arch": recipe.arch, "CPU": recipe.cpu, "GPUs": gpus, **cells}
        )
    return rows


def support_table(record: SupportRecord) -> str:
    rows = support_rows(record)
    lines = [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    cells = ([cell.replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)
