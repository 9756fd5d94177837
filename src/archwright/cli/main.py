"""Runs a command line, and turns errors into messages and exit codes."""

import errno
import itertools
import json
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import click

from archwright.cli.group import Commands
from archwright.cli.output import say
from archwright.cli.reporter import reporter, verbosity_options
from archwright.core import process
from archwright.core.errors import ArchwrightError, ExitCode, InputError
from archwright.core.text import format_size
from archwright.store.cache import cache_root


@click.group(
    cls=Commands,
    params=verbosity_options(),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Run `archwright COMMAND --help` for a command's options and an example.\n\n"
    "Exit status: 0 fine, 1 findings or a failed build, 2 a wrong call or unusable input.",
)
@click.version_option(package_name="archwright")
def cli() -> None:
    """Locked, native, checked builds of vLLM for DGX Spark and other Blackwell GPUs."""


def _print_json(error: ArchwrightError) -> None:
    log = error.log and str(error.log)
    with suppress(ArchwrightError, OSError):
        say(json.dumps({"ok": False, "error": error.message, "fix": error.fix, "log": log}))


def _report(error: ArchwrightError, as_json: bool) -> int:
    for label, text in {"error": error.message, "fix": error.fix, "log": error.log}.items():
        if text:
            say(f"{label}: {text}", stderr=True)
    if as_json:
        _print_json(error)
    return error.exit_code


def _explain(error: OSError) -> ArchwrightError:
    paths = " and ".join(str(name) for name in (error.filename, error.filename2) if name)
    message = f"{paths}: {error.strerror}" if paths else error.strerror or str(error)
    if error.errno not in (errno.ENOSPC, errno.EDQUOT):
        return ArchwrightError(message)
    if not paths:
        # A failed write does not know its file, so name the places that we write to.
        places = dict.fromkeys([cache_root(), Path(tempfile.gettempdir()), Path.cwd()])
        free = (f"{format_size(shutil.disk_usage(p).free)} in {p}" for p in places if p.exists())
        message += f" (free now: {', '.join(free)})"
    fix = "Free some space and run it again. `archwright cache prune` shrinks the cache."
    return ArchwrightError(message, fix=fix)


def invoke(arguments: Sequence[str]) -> int:
    """Run a command line and return its exit status, or minus the signal that ended its server."""
    as_json = "--json" in itertools.takewhile(lambda word: word != "--", arguments)
    try:
        with reporter.reporting():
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
        return _report(_explain(error), as_json)
    except UnicodeEncodeError as error:
        # Python keeps the bytes of such an argument as surrogates, which nothing can write.
        text = error.object[max(0, error.start - 20) : error.end + 20]
        return _report(InputError(f"{text!a} is not {error.encoding} text"), as_json)
    except (click.Abort, KeyboardInterrupt):
        fix = "Finished work is kept; run the same command to resume."
        say(f"Interrupted. {fix}", stderr=True)
        if as_json:
            _print_json(ArchwrightError("interrupted", fix=fix))
        return ExitCode.INTERRUPTED
    finally:
        process.stop_all()


def main() -> NoReturn:
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) is not signal.SIG_IGN:
            signal.signal(ending, signal.default_int_handler)
    status = invoke(sys.argv[1:])
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            # Python would try again as it exits, print the error and change the status to 120.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    if -status in (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM):
        # The server died of this signal, so we do too. Others would dump our core.
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status if status >= 0 else 128 - status)
