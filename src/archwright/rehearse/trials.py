"""Rehearses settings that are only meant to be faster. Whatever goes wrong, they just drop out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from archwright.core.errors import ArchwrightError
from archwright.core.files import write_atomically
from archwright.engine.arguments import engine_arguments, is_set, split_options
from archwright.engine.other_models import other_models
from archwright.engine.settings import Proposal, ServerSettings, Setting
from archwright.engine.speedups import Speedup
from archwright.rehearse.rehearsal import folder_for, rehearse
from archwright.rehearse.report import Rehearsal
from archwright.rehearse.run import Case, RefusedArgumentsError

_CONTEXT_TO_KEEP = 0.75
_FEWEST_SEQUENCES = 8
_SEQUENCES = "max-num-seqs"
_NO_VERDICT = "no-verdict.txt"
"""Such a rehearsal leaves no report, and would otherwise be repeated at every start."""


@dataclass(frozen=True)
class Trial:
    proposals: tuple[Proposal, ...]
    settings: ServerSettings
    result: Rehearsal | None = None
    fault: str | None = None
    """Why these settings are not to be used."""

    @property
    def passed(self) -> Rehearsal:
        assert self.result
        return self.result

    def noting(self, text: str) -> "Trial":
        return replace(self, settings=replace(self.settings, notes=(*self.settings.notes, text)))


@dataclass(frozen=True)
class Trials:
    case: Case
    settings_with: Callable[[Sequence[Proposal]], ServerSettings]
    fresh: bool = False

    def all_at_once(self, wanted: Sequence[Speedup]) -> Trial | None:
        """One rehearsal is enough if it passes with memory to spare."""
        trial = self._run(tuple(each.ways[0] for each in wanted), None, proven=False)
        if trial.fault:
            return None
        tokens, context = trial.passed.kv_cache_tokens, trial.passed.longest_context
        return None if tokens and context and tokens < 1.1 * context else trial

    def add(self, start: Trial, wanted: Sequence[Speedup]) -> Trial:
        """`start` has passed. Each speedup that fails leaves a note."""
        if wanted[1:]:
            together = self.vary(start, *(each.ways[0] for each in wanted))
            if not together.fault:
                return together
        for speedup in wanted:
            faults = []
            for way in speedup.ways:
                if not (trial := self.vary(start, way)).fault:
                    start = trial
                    break
                faults.append(trial.fault)
            else:
                start = start.noting(f"Left out {speedup.name}: {faults[0]}")
        return start

    def vary(self, start: Trial, *proposals: Proposal) -> Trial:
        """`proposals` win over those of `start`."""
        trial = self._run((*proposals, *start.proposals), start.settings.cure)
        most, own = trial.result and trial.result.most_sequences, start.settings.request.options
        if trial.fault and most and most >= _FEWEST_SEQUENCES and not is_set(_SEQUENCES, own):
            fewer = Proposal({_SEQUENCES: most}, "The recurrent states of no more requests fit.")
            trial = self._run((fewer, *trial.proposals), _without_sequences(start.settings.cure))
        before, after = start.passed.longest_context, trial.result and trial.result.longest_context
        if not trial.fault and before and after and after < _CONTEXT_TO_KEEP * before:
            return replace(trial, fault=f"the context would be {after:,} tokens, not {before:,}")
        return replace(trial, settings=replace(trial.settings, notes=start.settings.notes))

    def _run(
        self, proposals: tuple[Proposal, ...], cure: Setting | None, proven: bool = True
    ) -> Trial:
        """`proven` says that the model passes without the latest of `proposals`."""
        settings = self.settings_with(proposals)
        settings = settings.with_cure(cure.words, cure.reason) if cure else settings
        try:
            others = other_models(settings.arguments, self.case.others)
            settings = replace(settings, request=replace(settings.request, others=others))
            case = replace(self.case, arguments=engine_arguments(settings.arguments), others=others)
            if (kept := folder_for(case) / _NO_VERDICT).is_file() and not self.fresh:
                return Trial(proposals, settings, fault=kept.read_text(encoding="utf-8"))
            kept.unlink(missing_ok=True)
            try:
                result = rehearse(case, tries=0, fresh=self.fresh)
                if result.verdict != "unknown":
                    return Trial(proposals, settings, result, None if result.ok else _why(result))
                fault = f"a rehearsal could not tell ({result.error}); --fresh tries again"
            except RefusedArgumentsError as error:
                fault = error.message
            if proven:
                write_atomically(kept, fault)
        except ArchwrightError as error:
            fault = error.message
        return Trial(proposals, settings, fault=fault)


def _why(result: Rehearsal) -> str:
    verdict = "it does not fit" if result.verdict == "does-not-fit" else "a rehearsal fails"
    return f"{verdict}: {result.error}"


def _without_sequences(cure: Setting | None) -> Setting | None:
    options = (
        each for each in split_options(cure.words if cure else ()) if each.name != _SEQUENCES
    )
    words = tuple(word for each in options for word in each.words)
    return replace(cure, words=words) if cure and words else None
