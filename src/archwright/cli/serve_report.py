"""Shows what `serve` does: the set-up, which it asks for, the settings, and a server's death."""

import shlex
import sys

import click

from archwright.cli.diagnosis import show_diagnosis
from archwright.cli.output import duration, live_lines, say
from archwright.cli.rehearsal_report import prediction_lines
from archwright.cli.speed_report import show_speed, show_tuning
from archwright.core.text import format_size, listed
from archwright.engine.arguments import masked
from archwright.rehearse.report import short_module_name
from archwright.serve.launch import Launch
from archwright.serve.running import Ended
from archwright.serve.setup import BYTES_PER_SECOND, Expense, SetupPlan


def show_setup(plan: SetupPlan) -> None:
    place = f"beside {plan.folder}" if plan.is_beside else f"in {plan.folder}"
    steps = [(f"Install Python, CUDA and the locked packages {place}", plan.packages)]
    for at, way in enumerate(plan.ways):
        text = f"Otherwise, {way.text[0].lower()}{way.text[1:]}" if at else way.text
        steps.append((text, way.expense))
    if plan.weights:
        steps.append(("Download the weights", Expense(plan.weights, plan.weights)))
    say(plan.reason or f"There is no environment of vLLM {plan.release} yet.", stderr=True)
    say(f"To set one up for {plan.target.card}:", stderr=True)
    for text, expense in steps:
        say(f"  {text}", stderr=True)
        if expense != Expense():
            download, disk = format_size(expense.download), format_size(expense.disk)
            time = duration(expense.seconds)
            say(f"      {download} to download, {disk} of disk, about {time}", stderr=True)
    say(f"The times are estimates, at {format_size(BYTES_PER_SECOND)}/s.", stderr=True)


def ask_for_setup(plan: SetupPlan, *, yes: bool) -> bool:
    show_setup(plan)
    if not yes and sys.stdin is not None and sys.stdin.isatty():
        with live_lines.hidden():
            return click.confirm("Go on?", default=True, err=True)
    if not yes and plan.reason:
        say("Pass --yes to do that.", stderr=True)
    return yes


def explain(launch: Launch) -> None:
    if launch.planned:
        show_setup(launch.planned)
        say(
            "After that, a rehearsal may still change these settings, and add faster ones.",
            stderr=True,
        )
    if launch.tuning:
        show_tuning(launch.tuning)
    for setting in launch.settings.explained:
        say(f"{shlex.join(masked(setting.words))}\n    {setting.reason}", stderr=True)
    show_speed(launch.settings, stderr=True)
    if not ((rehearsal := launch.rehearsal) and rehearsal.ok):
        return
    if rehearsal.weights_gib and rehearsal.longest_context:
        say(
            f"In a rehearsal the weights took {rehearsal.weights_gib:.1f} GiB, "
            f"and a context of {rehearsal.longest_context:,} tokens fitted.",
            stderr=True,
        )
    if lines := prediction_lines(rehearsal):
        say("Predicted: " + "\n    ".join(lines), stderr=True)
    modules = [each for each in rehearsal.compiles if each.compiler == "FlashInfer"]
    if missing := [each for each in modules if each.name not in launch.runtime.warmed]:
        names = listed(short_module_name(each.name) for each in missing)
        cost = duration(sum(each.cpu_seconds for each in missing))
        say(
            f"A first start compiles FlashInfer's {names}, an estimated {cost} of CPU.", stderr=True
        )
        warm = f"`archwright warm {shlex.quote(launch.settings.request.model)}`"
        say(f"{warm} does that ahead, on all cores.", stderr=True)


def show_end(ended: Ended) -> None:
    if ended.diagnosis:
        say(stderr=True)
        show_diagnosis(ended.diagnosis, stderr=True)
    for label, text in {"error": ended.death, "log": ended.log}.items():
        if text:
            say(f"{label}: {text}", stderr=True)
