"""The end of `serve --service`: the unit, or the running service and how to look after it."""

from collections.abc import Iterator, Mapping
from typing import Any

import click
from click.core import ParameterSource

from archwright.cli.diagnosis import explained
from archwright.cli.output import finish, say
from archwright.serve import service
from archwright.serve.launch import Launch, ServeOptions
from archwright.serve.running import log_path, ready_line
from archwright.serve.unit_file import make_unit, unit_path

_ONLY_NOW = {
    *("venv", "engine", "wheel", "yes", "index", "fresh", "tune", "service", "dry_run", "as_json")
}
"""These options have done their work once the service is installed."""


def _lasting_options(context: click.Context) -> Iterator[str]:
    """The options of `serve` that were typed, and that every start needs."""
    for option in context.command.params:
        typed = context.get_parameter_source(name := option.name or "")
        if isinstance(option, click.Option) and name not in _ONLY_NOW:
            if typed is ParameterSource.COMMANDLINE and option.is_flag:
                yield (option.opts if context.params[name] else option.secondary_opts)[0]
            elif typed is ParameterSource.COMMANDLINE:
                yield from (option.opts[0], str(context.params[name]))


def serve_as_service(
    launch: Launch,
    options: ServeOptions,
    variables: Mapping[str, str],
    result: Mapping[str, Any],
    as_json: bool,
) -> None:
    own = ("--venv", str(launch.runtime.folder), *_lasting_options(click.get_current_context()))
    unit = make_unit(own, options.words, launch.endpoint, variables)
    commands = service.commands_for(unit.name)
    details = {"name": unit.name, "file": unit_path(unit.name), "unit": unit.text}
    if options.dry_run:
        finish({**result, "service": details}, as_json, lambda: say(unit.text.rstrip()))
        return
    with explained(as_json):
        service.install_service(unit, log_path(launch))
    lingers = service.enable_lingering()

    def show() -> None:
        say(ready_line(launch))
        say(f"{unit.name} comes back after a crash{' or a boot' if lingers else ''}.")
        for job, command in commands.items():
            say(f"  {job:7} {command}")

    details |= {"at_boot": lingers, "commands": commands}
    finish({**result, "service": details}, as_json, show)
