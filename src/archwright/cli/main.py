"""Finds the commands, and turns errors into messages and exit codes."""

import importlib
import json
import pkgutil
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from archwright.cli import commands
from archwright.cli.output import say, show_event
from archwright.core import process, progress
from archwright.core.errors import ArchwrightError, ExitCode, InputError


class _Commands(click.Group):
    """Each module of `commands` is one command, imported only when it is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="archwright")
def cli() -> None:
    """Locked, native, checked builds of vLLM for DGX Spark and other Blackwell GPUs.

    Exit status: 0 fine, 1 findings or a failed build, 2 a wrong call or unusable input.
    """


def _report(error: ArchwrightError, as_json: bool) -> int:
    say(f"error: {error.message}", stderr=True)
    if error.fix:
        say(f"fix: {error.fix}", stderr=True)
    if error.log:
        say(f"log: {error.log}", stderr=True)
    if as_json:
        log = error.log and str(error.log)
        say(json.dumps({"ok": False, "error": error.message, "fix": error.fix, "log": log}))
    return error.exit_code


def invoke(arguments: Sequence[str]) -> int:
    """Run a command line and return its exit status."""
    as_json = "--json" in arguments
    try:
        with progress.listening(show_event):
            return int(cli.main(arguments, "archwright", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return ExitCode.UNUSABLE
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        fix = f"See `{context.command_path if context else 'archwright'} --help`."
        return _report(InputError(error.format_message(), fix=fix), as_json)
    except ArchwrightError as error:
        return _report(error, as_json)
    except OSError as error:
        return _report(ArchwrightError(str(error)), as_json)
    except (click.Abort, KeyboardInterrupt):
        say("Interrupted. Finished work is kept; run the same command to resume.", stderr=True)
        return ExitCode.INTERRUPTED
    finally:
        process.stop_all()


def main() -> NoReturn:
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) is not signal.SIG_IGN:
            signal.signal(ending, signal.default_int_handler)
    sys.exit(invoke(sys.argv[1:]))
