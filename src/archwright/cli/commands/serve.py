"""archwright serve"""

import os
import shlex
import sys
from functools import partial
from pathlib import Path

import click

from archwright.cli.diagnosis import explained
from archwright.cli.options import download_options, engine_option, fast_option, venv_option
from archwright.cli.output import finish, json_option, say
from archwright.cli.serve_report import ask_for_setup, explain, show_end
from archwright.cli.service_report import serve_as_service
from archwright.cli.speed_report import speed_json, tuning_json
from archwright.engine.arguments import masked
from archwright.serve.launch import ServeOptions, prepare_launch
from archwright.serve.running import run_server
from archwright.serve.service import as_service, statuses_for_systemd
from archwright.wheels.choose import WheelQuery


@click.command(
    "serve", context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]}
)
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="MODEL [VLLM_ARGUMENTS]")
@venv_option
@engine_option
@click.option("--wheel", help="This wheel: a file, or vllm==RELEASE for the official one.")
@click.option("--yes", is_flag=True, help="Set up an environment without asking.")
@click.option(
    "--index",
    metavar="URL",
    envvar="ARCHWRIGHT_WHEEL_INDEX",
    show_envvar=True,
    help="An index that `archwright index` wrote, for the set-up.",
)
@click.option("--nodes", metavar="IP,IP", help="Serve across these machines.")
@click.option("--settings", help="Treat the model as a gpt-oss, a qwen-vl, ...")
@fast_option
@click.option("--tune", is_flag=True, help="Measure other settings first, and keep the fastest.")
@click.option("--force", is_flag=True, help="Start even if a check says that it will fail.")
@click.option("--rehearsal/--no-rehearsal", "rehearsing", default=True, help="Rehearse first.")
@click.option("--fresh", is_flag=True, help="Rehearse again, even if the cache has the answer.")
@click.option("--service", is_flag=True, help="Serve as a systemd service, also after a boot.")
@click.option("--dry-run", is_flag=True, help="Print the command or the unit, but do not run it.")
@download_options
@json_option
def command(
    words: tuple[str, ...],
    venv: Path | None,
    engine: str | None,
    wheel: str | None,
    yes: bool,
    index: str | None,
    nodes: str | None,
    settings: str | None,
    fast: bool,
    tune: bool,
    force: bool,
    rehearsing: bool,
    fresh: bool,
    dry_run: bool,
    service: bool,
    as_json: bool,
) -> None:
    """Serve a model, setting this machine up first if need be.

    MODEL is a name on Hugging Face or a folder. The other arguments go to `vllm serve`, and win
    over the settings that are chosen for the model and the GPU.

    \b
    Example:
      archwright serve openai/gpt-oss-20b --port 8001
      archwright serve openai/gpt-oss-20b --service
    """
    query = WheelQuery(wheel, engine, index=index if wheel is None else None)
    options = ServeOptions(
        words, query, venv, nodes, settings, force, rehearsing, fresh, dry_run, fast, tune
    )
    variables = dict(os.environ)
    with explained(as_json), statuses_for_systemd():
        options = as_service(options) if service else options
        launch = prepare_launch(options, partial(ask_for_setup, yes=yes))
    explain(launch)
    result = {
        "ok": True,
        "profile": launch.settings.profile,
        "settings": launch.settings.file,
        "command": launch.shown,
        "venv": launch.runtime.folder,
        "rehearsal": launch.rehearsal and launch.rehearsal.verdict,
        "reasons": {
            shlex.join(masked(each.words)): each.reason for each in launch.settings.explained
        },
        **speed_json(launch.settings),
        "tuning": launch.tuning and tuning_json(launch.tuning),
    }
    if service:
        serve_as_service(launch, options, variables, result, as_json)
        return
    finish(result, as_json, lambda: say(launch.shown))
    if not dry_run:
        sys.stdout.flush()
        if as_json:
            os.dup2(2, 1)
        show_end(ended := run_server(launch, partial(say, stderr=True)))
        raise click.exceptions.Exit(ended.status)
