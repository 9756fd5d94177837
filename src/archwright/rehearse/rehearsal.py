"""Rehearses a case, or finds it in the cache, and after a failure looks for settings that pass."""

import shlex
from dataclasses import replace
from functools import cache as once
from pathlib import Path

from archwright import binary, gpu
from archwright.core import progress
from archwright.core.errors import InputError
from archwright.core.files import digest_of, read_text, tree_digest, write_atomically
from archwright.core.models import read_model
from archwright.core.secrets import mask
from archwright.engine.arguments import options_in
from archwright.rehearse.alternatives import Words, propose
from archwright.rehearse.report import Attempt, Rehearsal
from archwright.rehearse.run import Case, run_once
from archwright.rehearse.variables import user_variables
from archwright.store import cache, evidence

TRIES = 3


def rehearse(case: Case, *, tries: int = TRIES, fresh: bool = False) -> Rehearsal:
    """`tries` limits the further rehearsals after a failure. With `fresh`, none is reused."""
    first = last = _one(case, fresh)
    changes: dict[str, Words] = {}
    proposed: list[Words] = []
    attempts: list[Attempt] = []
    words: Words = ()
    while not last.ok and len(attempts) < tries:
        if not (new := propose(last, case.hardware, proposed)):
            break
        proposed += new
        changes |= {setting[0]: setting for setting in new}
        words = tuple(word for setting in changes.values() for word in setting)
        try:
            last = _one(replace(case, arguments=(*case.arguments, *words)), fresh)
        except InputError:
            break
        attempts.append(Attempt(arguments=words, verdict=last.verdict, error=last.error))
    works_with = words if attempts and last.ok else None
    return first.model_copy(update={"works_with": works_with, "tried": tuple(attempts)})


def record_evidence(case: Case, result: Rehearsal) -> None:
    """Keep a definite verdict under the wheel's hash, for the support table and the index.

    Where only other settings gave one, it is kept with those settings.
    """
    detour = result.works_with if result.verdict == "unknown" else None
    if case.engine.wheel_sha256 and (detour or result.verdict in ("runs", "fails")):
        proof = evidence.Proof(
            stage="rehearsed",
            ok=result.ok or bool(detour),
            on=f"a virtual {case.hardware.gpu.name}, driver {result.driver}, {result.on}",
            model=Path(case.model.name).name,
            arguments=shlex.join(detour or ()),
            detail=f"Without those settings: {result.error}" if detour else result.error or "",
        )
        evidence.record(case.engine.wheel_sha256, proof)


@once
def _own_code() -> list[str]:
    folders = (Path(__file__).parent, *(Path(each.__path__[0]) for each in (binary, gpu)))
    return [tree_digest(folder) for folder in folders]


def _key(case: Case) -> str:
    config = options_in(case.arguments).get("config")
    return digest_of(
        [
            _own_code(),
            case.engine.key,
            [case.model.name, case.model.digest],
            [case.hardware.id, case.hardware.card.memory_mib, case.driver.branch],
            [case.arguments, config and read_text(Path(config)), user_variables(case.variables)],
            case.compile_all,
        ]
    )[:24]


def _one(case: Case, fresh: bool) -> Rehearsal:
    folder = cache.area("rehearsals") / _key(case)
    path = folder / "report.json"
    with cache.exclusive(folder):
        if not fresh and (kept := _kept(path)):
            cache.mark_used(folder)
            return kept.model_copy(update={"cached": True, "arguments": case.arguments})
        with progress.step(f"Rehearsing {Path(case.model.name).name} on {case.hardware.id}"):
            if case.arguments:
                progress.note(f"with {mask(shlex.join(case.arguments))}")
            result = run_once(case, folder / "engine.log")
        if result.verdict != "unknown":
            write_atomically(path, result.model_dump_json(exclude={"arguments"}))
    return result


def _kept(path: Path) -> Rehearsal | None:
    try:
        return read_model(Rehearsal, path)
    except InputError:
        return None
