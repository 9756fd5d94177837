"""Rehearses a case, or finds it in the cache, and after a failure looks for settings that pass."""

import itertools
import shlex
from collections.abc import Mapping
from dataclasses import replace
from functools import cache as once
from pathlib import Path

from archwright import binary, gpu
from archwright.core import progress
from archwright.core.errors import InputError
from archwright.core.files import digest_of, remove, tree_digest, write_atomically
from archwright.core.models import read_model
from archwright.engine.arguments import Words, engine_arguments, masked, options_in, words_to_set
from archwright.engine.other_models import file_digest, other_models
from archwright.environment import hook
from archwright.rehearse.alternatives import UNDONE, Change, propose
from archwright.rehearse.checkpoints import find_checkpoints
from archwright.rehearse.report import Attempt, Rehearsal
from archwright.rehearse.run import Case, run_once
from archwright.rehearse.variables import user_variables
from archwright.store import cache, evidence

TRIES = 3


def rehearse(
    case: Case, *, tries: int = TRIES, fresh: bool = False, undo: Mapping[str, str] | None = None
) -> Rehearsal:
    """`tries` limits the further rehearsals after a failure. With `fresh`, none is reused.

    `undo` has the value that each of the user's own choices would have without them. By default
    every argument is the user's, and vLLM's own choice is tried first.
    """
    if undo is None:
        undo = {name: UNDONE[name] for name in UNDONE.keys() & options_in(case.arguments).keys()}
    first = last = _one(case, fresh)
    proposed: list[Change] = []
    attempts: list[Attempt] = []
    words: Words = ()
    while not last.ok and len(attempts) < tries:
        if not (new := propose(last, case.hardware, proposed, undo)):
            break
        proposed += new
        words = _words_for(proposed, case.arguments)
        try:
            last = _one(replace(case, arguments=(*case.arguments, *words)), fresh)
        except InputError:
            break
        attempts.append(Attempt(arguments=masked(words), verdict=last.verdict, error=last.error))
    found: dict[str, object] = {"tried": tuple(attempts)}
    if attempts and last.ok:
        # Advice that has passed replaces advice that has not. A wheel's own fault stays named.
        found |= {"works_with": masked(words), "fix": first.fix if first.lacks_code else None}
    return first.model_copy(update=found)


def _words_for(changes: list[Change], arguments: Words) -> Words:
    """A later change to an option replaces an earlier one."""
    groups: dict[str, Words] = {}
    for name, value in changes:
        words = words_to_set(name, value, (*arguments, *itertools.chain(*groups.values())))
        groups[words[0]] = words
    return tuple(itertools.chain(*groups.values()))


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
    folders = (Path(__file__).parent, *(Path(each.__path__[0]) for each in (binary, gpu, hook)))
    return [tree_digest(folder) for folder in folders]


def _key(case: Case) -> str:
    """All that could change the verdict, and no secret."""
    arguments = engine_arguments(case.arguments)
    files = [file_digest(value) for value in options_in(arguments).values()]
    models = {case.model.name: case.model, **case.others}
    return digest_of(
        [
            _own_code(),
            case.engine.key,
            {name: model.digest for name, model in models.items()},
            find_checkpoints(case.model, case.others, case.arguments).digests,
            [case.hardware.id, case.hardware.card.memory_mib, case.driver.branch],
            [masked(arguments), files, user_variables(case.variables)],
            [case.compile_all, case.load_only],
        ]
    )[:24]


def folder_for(case: Case) -> Path:
    """Where its rehearsal is kept. `case.others` must be complete."""
    return cache.area("rehearsals") / _key(case)


def _one(case: Case, fresh: bool) -> Rehearsal:
    case = replace(case, others=other_models(case.arguments, case.others))
    folder = folder_for(case)
    path, shown = folder / "report.json", masked(case.arguments)
    with cache.exclusive(folder):
        if not fresh and (kept := _kept(path)):
            cache.mark_used(folder)
            return kept.model_copy(update={"cached": True, "arguments": shown})
        with progress.step(f"Rehearsing {Path(case.model.name).name} on {case.hardware.id}"):
            if shown:
                progress.note(f"with {shlex.join(shown)}")
            result = run_once(case, folder / "engine.log")
        if result.verdict == "unknown":
            remove(path)
        else:
            write_atomically(path, result.model_dump_json(exclude={"arguments"}))
    return result


def _kept(path: Path) -> Rehearsal | None:
    try:
        return read_model(Rehearsal, path)
    except InputError:
        return None
