"""Shows what was done for speed: what changes the answers, and what --tune measured."""

from typing import Any

from archwright.cli.output import say
from archwright.engine.settings import ServerSettings
from archwright.tune.measuring import USUAL_ANSWER, USUAL_PROMPT
from archwright.tune.tuning import Tuning


def speed_json(settings: ServerSettings) -> dict[str, list[str]]:
    changes = [each.reason for each in settings.chosen if each.changes_answers]
    return {"changes_answers": changes, "speed_notes": list(settings.notes)}


def show_speed(settings: ServerSettings, *, stderr: bool = False) -> None:
    changes, notes = speed_json(settings).values()
    for text in notes:
        say(text, stderr=stderr)
    if changes:
        say(f"The answers will differ a little. {' '.join(changes)}", stderr=stderr)


def tuning_json(tuning: Tuning) -> list[dict[str, Any]]:
    return [
        {
            "name": row.candidate.name,
            "options": row.candidate.options,
            "decode_tokens_per_second": row.measured and round(row.measured.decode, 1),
            "prefill_tokens_per_second": row.measured and round(row.measured.prefill),
            "dropped": row.dropped,
            "winner": row is tuning.winner,
        }
        for row in tuning.rows
    ]


def show_tuning(tuning: Tuning) -> None:
    width = max(len(row.candidate.name) for row in tuning.rows)
    say(f"{'Tokens a second':<{width}} {'decode':>8} {'prefill':>9}", stderr=True)
    for row in tuning.rows:
        measured, remark = row.measured, "the winner" if row is tuning.winner else row.dropped
        rates = f"{measured.decode:8.1f} {measured.prefill:9,.0f}" if measured else " " * 18
        say(f"{row.candidate.name:<{width}} {rates}  {remark or ''}".rstrip(), stderr=True)
    say(
        f"The winner is the quickest to read {USUAL_PROMPT:,} tokens and write {USUAL_ANSWER}. "
        f"Later starts use it, until you delete {tuning.file}.",
        stderr=True,
    )
