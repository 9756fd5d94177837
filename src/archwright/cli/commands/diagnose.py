"""archwright diagnose"""

import sys
from pathlib import Path

import click

from archwright.check.diagnose import Diagnosis, diagnose_file, diagnose_stream
from archwright.cli.diagnosis import show_cure, show_diagnosis
from archwright.cli.options import download_options
from archwright.cli.output import finish, json_option
from archwright.core.errors import InputError


@click.command()
@click.argument("log", required=False)
@click.option("--rehearse", is_flag=True, help="Repeat the run on a virtual GPU, and try cures.")
@click.option("--model", help="For --rehearse: the model, in place of the log's.")
@click.option("--gpu", help="For --rehearse.  [default: the log's, or else this machine's]")
@click.option("--driver", help="For --rehearse: the driver, in place of the log's.")
@click.option(
    "--venv", type=click.Path(path_type=Path), help="For --rehearse: the environment that failed."
)
@click.option(
    "--trust-remote-code",
    "trusted",
    is_flag=True,
    help="For --rehearse: allow logged arguments that run code or reach other machines.",
)
@download_options
@json_option
def command(
    log: str | None,
    rehearse: bool,
    model: str | None,
    gpu: str | None,
    driver: str | None,
    venv: Path | None,
    trusted: bool,
    as_json: bool,
) -> None:
    """Find the root cause in a build or vLLM log.

    LOG is a text file, a gzipped one, or - for standard input, which is also the default.
    The exit status is 0 for a healthy run or a harmless message, and otherwise 1.

    \b
    Examples:
      archwright diagnose server.log --rehearse
      docker logs vllm 2>&1 | archwright diagnose
    """
    if not rehearse and (model or gpu or driver or venv or trusted):
        raise InputError("these options apply only to a rehearsal", fix="Add --rehearse.")
    diagnosis = _read(log)
    if not as_json:
        show_diagnosis(diagnosis)
    if not rehearse:
        return finish(diagnosis.to_json(), as_json, lambda: None, ok=diagnosis.ok)
    from archwright.serve.curing import Supplied, find_cure  # Too slow to import for every log.

    search = find_cure(diagnosis, Supplied(model, gpu, driver, venv, trusted))
    result = diagnosis.to_json() | {"rehearsal": search.to_json()}
    return finish(result, as_json, lambda: show_cure(search), ok=diagnosis.ok)


def _read(log: str | None) -> Diagnosis:
    how = "Name a file, or pipe one in: `archwright diagnose -`."
    if log in (None, "-") and sys.stdin is None:
        raise InputError("standard input is closed", fix=how)
    if log is None and sys.stdin.isatty():
        raise InputError("no log given", fix=how)
    if log is None or log == "-":
        return diagnose_stream(sys.stdin.buffer, "standard input")
    return diagnose_file(Path(log))
