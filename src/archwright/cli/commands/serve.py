"""archwright serve"""

import os
import shlex
import sys
from functools import partial
from pathlib import Path

import click

from archwright.cli.build_report import explained
from archwright.cli.options import download_options
from archwright.cli.output import duration, finish, json_option, say
from archwright.cli.setup_prompt import require_consent, show_setup
from archwright.core.errors import InputError
from archwright.core.machine import host_cpu
from archwright.core.secrets import mask
from archwright.core.text import listed
from archwright.engine.arguments import options_in
from archwright.engine.hub import fetch_weights
from archwright.engine.settings import Serving, model_name
from archwright.environment.layout import DEFAULT_FOLDER, Runtime, find_runtime, locked
from archwright.gpu.catalog import gpu_with
from archwright.gpu.detect import detect_gpus
from archwright.rehearse import Rehearsal
from archwright.rehearse.report import short_module_name
from archwright.serve import nodes
from archwright.serve.request import Request, refusal
from archwright.serve.setup import plan_setup, set_up
from archwright.store import downloads


def _explain(plan: Serving, rehearsal: Rehearsal | None, runtime: Runtime) -> None:
    warm = f"`archwright warm {shlex.quote(plan.model)}`"
    for setting in plan.settings:
        hint = f" After {warm}, this is left out." if setting.avoids else ""
        say(f"{shlex.join(setting.words)}\n    {setting.reason}{hint}", stderr=True)
    if not (rehearsal and rehearsal.ok):
        return
    if rehearsal.weights_gib and rehearsal.longest_context:
        say(
            f"In a rehearsal the weights took {rehearsal.weights_gib:.1f} GiB, "
            f"and a context of {rehearsal.longest_context:,} tokens fitted.",
            stderr=True,
        )
    modules = [each for each in rehearsal.compiles if each.compiler == "FlashInfer"]
    if missing := [each for each in modules if each.name not in runtime.warmed]:
        names = listed(short_module_name(each.name) for each in missing)
        cost = duration(sum(each.cpu_seconds for each in missing))
        say(
            f"A first start compiles FlashInfer's {names}, an estimated {cost} of CPU.", stderr=True
        )
        say(f"{warm} does that ahead, on all cores.", stderr=True)


@click.command(
    "serve", context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]}
)
@click.argument("model")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
@click.option(
    "--venv",
    type=click.Path(path_type=Path),
    help="The environment.  [default: that of the vllm on PATH, or vllm-env]",
)
@click.option("--yes", is_flag=True, help="Set up an environment without asking.")
@click.option(
    "--index",
    metavar="URL",
    envvar="ARCHWRIGHT_WHEEL_INDEX",
    show_envvar=True,
    help="An index that `archwright index` wrote, for the set-up.",
)
@click.option("--nodes", "addresses", metavar="IP,IP", help="Serve across these machines.")
@click.option("--settings", help="Treat the model as a gpt-oss, a qwen-vl, ...")
@click.option("--force", is_flag=True, help="Start even if the rehearsal says that it will fail.")
@click.option("--rehearsal/--no-rehearsal", "rehearsing", default=True, help="Rehearse first.")
@click.option("--dry-run", is_flag=True, help="Print the command, but do not run it.")
@download_options
@json_option
def command(
    model: str,
    arguments: tuple[str, ...],
    venv: Path | None,
    yes: bool,
    index: str | None,
    addresses: str | None,
    settings: str | None,
    force: bool,
    rehearsing: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Serve a model, setting this machine up first if need be.

    MODEL is a name on Hugging Face or a folder. ARGUMENTS go to `vllm serve`, and win over the
    settings that are chosen for the model and the GPU.

    \b
    Example:
      archwright serve openai/gpt-oss-20b --port 8001
    """
    model, own = model_name(model), options_in(arguments)
    node = nodes.find_node(addresses) if addresses is not None else None
    request = Request(model, arguments, settings, node.options(own) if node else {})
    gpus = detect_gpus()
    try:
        runtime = find_runtime(venv)
    except InputError as missing:
        if not gpus:
            raise
        accepts = partial(request.accepts_wheel, gpu=gpus[0], force=force)
        setup = plan_setup(gpus[0], venv or DEFAULT_FOLDER, index, accepts)
        show_setup(setup)
        require_consent(missing, yes=yes, dry_run=dry_run)
        with explained(as_json):
            runtime = set_up(setup)
    recipe, lock = locked(runtime)
    program = runtime.bin / "vllm"
    if not dry_run and not (program.is_file() and lock.cpu == host_cpu()):
        raise InputError(f"{runtime.folder} has no vllm that runs on this machine")
    gpu = gpus[0].gpu if gpus else gpu_with(recipe.target.capability)
    rehearsal = request.rehearse(runtime, gpus[0]) if gpus and rehearsing else None
    if rehearsal and not (rehearsal.ok or request.cure(rehearsal)):
        if not force:
            raise refusal(rehearsal, gpu)
        say(f"warning: {refusal(rehearsal, gpu).message}", stderr=True)
    plan = request.plan(recipe.engine, gpu, runtime.warmed, rehearsal)
    served = rehearsal and request.rehearsals[-1]
    _explain(plan, served, runtime)
    variables = {k: os.environ.get(k, v) for k, v in node.variables.items()} if node else {}
    if downloads.is_offline():
        variables["HF_HUB_OFFLINE"] = "1"
    if node and not dry_run:
        if request.files:
            fetch_weights(request.files, own)
        nodes.meet(node, nodes.describe(runtime, plan), own.get("master-port"))
    words = [str(program), *plan.arguments]
    shown = mask(shlex.join([*(f"{name}={text}" for name, text in variables.items()), *words]))
    result = {
        "ok": True,
        "profile": plan.profile,
        "settings": plan.file,
        "command": shown,
        "rehearsal": served and served.verdict,
        "reasons": {shlex.join(setting.words): setting.reason for setting in plan.settings},
    }
    finish(result, as_json, lambda: say(shown))
    if not dry_run:
        sys.stdout.flush()
        if as_json:
            os.dup2(2, 1)
        os.execve(program, words, os.environ | variables)
