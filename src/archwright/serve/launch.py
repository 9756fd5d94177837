"""Takes a request from the user's words to the command that starts its server, in one pass."""

import os
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from archwright.core import progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.machine import host_cpu
from archwright.core.secrets import mask
from archwright.core.text import listed
from archwright.engine.arguments import Words, masked, options_in
from archwright.engine.request import ModelRequest, read_request
from archwright.engine.rules import settings_release
from archwright.engine.settings import ServerSettings, choose_settings
from archwright.engine.shared_memory import require_memory
from archwright.engine.weights import WeightDownload, weight_files
from archwright.environment.create import write_hook
from archwright.environment.find import find_runtime
from archwright.environment.hook.startup import usage_variables
from archwright.environment.layout import Runtime
from archwright.environment.registry import remember
from archwright.gpu.detect import detect_gpus
from archwright.gpu.target import Target, choose_target, own_target
from archwright.recipe.catalog import parse_release, release_folder
from archwright.rehearse.report import Rehearsal
from archwright.rehearse.served import Effort
from archwright.serve import nodes
from archwright.serve.caches import prepare_caches, require_weights_cache
from archwright.serve.choosing import Choice, Chooser, refusal
from archwright.serve.endpoint import Endpoint, endpoint_of
from archwright.serve.setup import SetupPlan
from archwright.store import downloads
from archwright.tune.tuning import Tuning, tune
from archwright.warm.modules import keep_modules
from archwright.wheels.choose import WheelQuery


@dataclass(frozen=True)
class ServeOptions:
    words: Words
    """The model, and vLLM's arguments."""
    query: WheelQuery = field(default_factory=WheelQuery)
    venv: Path | None = None
    nodes: str | None = None
    profile: str | None = None
    force: bool = False
    rehearsing: bool = True
    fresh: bool = False
    dry_run: bool = False
    """Download no weights, and change no environment."""
    fast: bool = False
    tune: bool = False
    for_service: bool = field(default=False, kw_only=True)
    """A service will do the start, and meet the other machines."""
    replacing: bool = field(default=False, kw_only=True)
    """The server's predecessor still holds the port and the memory, and will give them up."""


@dataclass(frozen=True)
class Launch:
    runtime: Runtime
    settings: ServerSettings
    variables: dict[str, str]
    """Those that the server gets beside the user's own."""
    rehearsal: Rehearsal | None = None
    """The rehearsal of exactly these settings."""
    planned: SetupPlan | None = None
    """For a dry run with no environment: the set-up that would come first."""
    tuning: Tuning | None = None

    @property
    def command(self) -> Words:
        program, model = str(self.runtime.bin / "vllm"), self.settings.request.model
        return program, "serve", model, *self.settings.arguments

    @property
    def options(self) -> dict[str, Any]:
        return options_in(self.settings.arguments)

    @property
    def endpoint(self) -> Endpoint | None:
        return endpoint_of(self.options)

    @property
    def shown(self) -> str:
        """The command for a shell, with every secret hidden."""
        variables = (f"{name}={shlex.quote(text)}" for name, text in self.variables.items())
        return " ".join([*map(mask, variables), shlex.join(masked(self.command))])


def prepare_launch(options: ServeOptions, agree: Callable[[SetupPlan], bool]) -> Launch:
    """Whatever is final, such as a misspelt model, stops this before any long work."""
    _check_speed_options(options)
    os.environ.update(moved := prepare_caches())
    node = nodes.find_node(options.nodes) if options.nodes is not None else None
    request = read_request(options.words, profile=options.profile, force=options.force)
    request = replace(request, fast=options.fast)
    if request.unread:
        progress.note(f"choosing settings by the model's name alone: {request.unread.message}")
    if request.needs and not options.force:
        raise ArchwrightError(
            f"the recipe needs {listed(request.needs)}, which archwright does not run",
            fix="To serve it on stock vLLM without that, pass --force. `archwright rehearse` "
            "shows whether it would start, but not whether its answers would be right.",
        )
    if node:
        request = replace(request, required=node.options(request))
    endpoint = endpoint_of({**request.required, **request.options})
    if endpoint and not (options.dry_run or options.force or options.replacing):
        endpoint.require_free()
    weights = WeightDownload(request)
    if not options.dry_run and weights.folder:
        require_weights_cache(weights.folder, {model.name for model, _ in weights.missing})
        weights.require_room()

    target, choice = _choose(request, options, weights, agree)
    runtime, rehearsed = choice.runtime, choice.rehearsed
    if rehearsed and not rehearsed.final.ok:
        if not options.force:
            raise refusal(rehearsed.first, target.gpu)
        progress.note(f"starting anyway: {refusal(rehearsed.first, target.gpu).message}")
    release = choice.planned.release if choice.planned else runtime.record().version
    if not release_folder(release) and (nearest := settings_release(release)):
        progress.note(
            f"vLLM {parse_release(release)} has no recipe, so it gets {nearest}'s settings"
        )
    settings = (
        rehearsed.settings
        if rehearsed
        else choose_settings(request, release, target, runtime.folder)
    )
    if not (rehearsed and rehearsed.untuned) and not choice.planned:
        if options.tune:
            raise ArchwrightError("--tune needs a GPU, and a rehearsal that passes on it")
        if options.fast:
            progress.note("--fast changes nothing, since no rehearsal has passed")
    variables = _variables(request, node) | moved
    launch = Launch(
        runtime, settings, variables, rehearsed.final if rehearsed else None, choice.planned
    )
    if options.dry_run:
        return launch

    if not (Path(launch.command[0]).is_file() and runtime.record().cpu == host_cpu()):
        raise InputError(f"{runtime.folder} has no vllm that runs on this machine")
    remember(runtime.folder)
    with suppress(OSError):  # An image's environment is read-only, and its hook is current.
        write_hook(runtime, runtime.record())
    if launch.rehearsal:
        keep_modules(runtime, target.gpu, launch.rehearsal)
    weights.finish()
    if settings.request.others.keys() - request.others.keys():
        draft = WeightDownload(replace(settings.request, arguments=settings.arguments))
        draft.require_room()
        draft.finish()
    if options.tune and rehearsed:
        tuning, best = tune(runtime, rehearsed, variables)
        launch = replace(launch, settings=best.settings, rehearsal=best.result, tuning=tuning)
    if node and not options.for_service:
        nodes.meet(node, nodes.describe(runtime, settings), request.options.get("master-port"))
    return launch


def _check_speed_options(options: ServeOptions) -> None:
    if (options.fast or options.tune) and not options.rehearsing:
        raise InputError(
            "--fast and --tune use only what passes a rehearsal", fix="Leave out --no-rehearsal."
        )
    if options.tune and options.replacing:
        raise InputError("--tune needs the GPU to itself", fix="Stop the service first.")
    if options.tune and (options.dry_run or options.nodes is not None):
        raise InputError(
            "--tune starts servers on this machine, so it takes no --dry-run or --nodes"
        )


def _choose(
    request: ModelRequest,
    options: ServeOptions,
    weights: WeightDownload,
    agree: Callable[[SetupPlan], bool],
) -> tuple[Target, Choice]:
    if not (target := own_target()):
        runtime = find_runtime(options.venv, options.query.release)
        return choose_target(arch=runtime.record().arch), Choice(runtime)
    if options.replacing:
        target = replace(target, used=None)
    if not options.force:
        require_memory(request.options, target)
        if options.nodes is None:
            nodes.require_gpus(request.options, len(detect_gpus()))
    chooser = Chooser(
        request,
        target,
        options.query,
        options.venv,
        Effort(fresh=options.fresh, on_loaded=None if options.dry_run else weights.start),
        lambda plan: agree(replace(plan, weights=weights.size)),
        options.rehearsing,
        options.force,
        options.dry_run,
    )
    return target, chooser.choose()


def _variables(request: ModelRequest, node: nodes.Node | None) -> dict[str, str]:
    """The user's own value of a variable always stays."""
    ours = {**request.variables, **(node.variables if node else {})}
    variables = {name: os.environ.get(name, value) for name, value in ours.items()}
    if downloads.is_offline() or _is_only_in_cache(request):
        variables["HF_HUB_OFFLINE"] = "1"
    return variables | usage_variables()


def _is_only_in_cache(request: ModelRequest) -> bool:
    """Whether Hugging Face did not answer for a model whose weights the user has."""
    models = filter(None, [request.files, *request.others.values()])
    if not (cached := [model for model in models if model.repository and not model.listing]):
        return False
    return all(set(weight_files(model)) <= model.sizes.keys() for model in cached)
