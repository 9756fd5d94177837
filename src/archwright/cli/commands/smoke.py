"""archwright smoke"""

import json
from pathlib import Path
from typing import Any

import click

from archwright.cli import computed_smoke
from archwright.cli.options import download_options, parse_size
from archwright.cli.output import duration, finish, json_option, say, show_table
from archwright.core import progress
from archwright.core.errors import InputError
from archwright.core.files import require_replaceable, write_atomically
from archwright.smoke.checks import LEVELS
from archwright.smoke.choosing import choose_tested
from archwright.smoke.importing import import_reports
from archwright.smoke.report import SmokeReport, is_report, record
from archwright.smoke.run import Options, smoke

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_OUTPUT = click.Path(dir_okay=False, path_type=Path)
_FOR_IMPORT = {"imports", "recipe", "report_file", "junit", "as_json"}


def _levels(texts: tuple[str, ...]) -> list[str]:
    by_word = {word: name for n, name in enumerate(LEVELS, 1) for word in (name, str(n))}
    words = [word.strip().lower() for text in texts for word in text.split(",")]
    if unknown := [word for word in words if word not in by_word]:
        raise InputError(
            f"unknown level {unknown[0]!r}", fix=f"Use 1 to 4, or {', '.join(LEVELS)}."
        )
    return [by_word[word] for word in words] or list(LEVELS)


def _options(given: dict[str, Any]) -> Options:
    return Options(
        levels=_levels(given["level"]),
        only=given["only"],
        model=given["model"],
        arguments=given["arguments"],
        limit=given["timeout"],
        caches=given["caches"],
        jobs=given["jobs"],
        memory=parse_size(given["memory"]) if given["memory"] else None,
    )


def _run(given: dict[str, Any]) -> SmokeReport:
    options = _options(given)
    if given["shown"] is not None:
        return computed_smoke.compute(given, options)
    names = ("wheel", "index", "engine", "arch", "recipe", "python")
    return smoke(choose_tested(**{name: given[name] for name in names}), options)


def _show(report: SmokeReport) -> None:
    say(f"{report.gpu} ({report.capability}), driver {report.driver}")
    say(", ".join(f"{name} {version}" for name, version in report.versions.items()))
    if report.wheel:
        say(f"{report.wheel}, SHA-256 {report.wheel_sha256}")
    shown = [check for check in report.checks if check.status != "unselected"]
    rows = [(c.name, c.status, f"{c.seconds:.0f} s" if c.ran else "", c.summary) for c in shown]
    show_table(("check", "result", "time", ""), rows)
    for check in (check for check in shown if check.status == "failed"):
        say(f"\n{check.name} failed; log: {check.log}")
        if check.diagnosis:
            say(f"  cause: {check.diagnosis.cause}")
            if check.diagnosis.fix:
                say(f"  fix: {check.diagnosis.fix}")
    verdict = "passed" if report.complete else "passed in part" if report.ok else "FAILED"
    if report.computed:
        computed_smoke.show(report, report.computed)
        if report.ok:
            verdict = "computed, not run" if report.all_passed else "computed in part, not run"
    say(f"\n{verdict}: {report.tally}, in {duration(report.seconds)}")


@click.command()
@click.argument("arguments", nargs=-1, metavar="[-- VLLM_ARGUMENTS]")
@click.option("--arch", help="12.1a, sm_121a, gb10, ...  [default: this machine's GPU]")
@click.option("--engine", help="The vLLM release.  [default: the newest recipe]")
@click.option("--recipe", type=click.Path(path_type=Path), help="A recipe file of your own.")
@click.option("--wheel", help="A wheel, or vllm==RELEASE.  [default: the best in wheels/]")
@click.option("--index", help="Take the wheel from this index.")
@click.option("--python", help="Test this existing environment, or its interpreter, instead.")
@click.option(
    "--level", multiple=True, help="load, kernels, models, serve, or 1 to 4; with commas."
)
@click.option("--only", multiple=True, help="A check or group, such as models/gpt-oss; repeatable.")
@click.option("--model", help="Also serve real weights: a name on the model hub, or a folder.")
@click.option("--timeout", type=click.IntRange(1, 86400), help="Seconds for each check.")
@click.option(
    "--caches",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep compiled kernels here, for later runs.  [default: compile them afresh]",
)
@click.option("-j", "--jobs", type=click.IntRange(min=1), help="[default: the usable cores]")
@click.option(
    "--memory", help="Memory for all checks, such as 24G.  [default: most of what is free]"
)
@click.option("--as", "shown", help="On an H100 or H200, compute the kernels of gb10 or rtx5090.")
@click.option(
    "--prepare",
    type=click.Path(file_okay=False, path_type=Path),
    help="With --as: only lower the kernels, into this folder. It needs no GPU.",
)
@click.option(
    "--prepared",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="With --as: take the kernels from a folder that --prepare made.",
)
@click.option(
    "--import",
    "imports",
    type=_FILE,
    multiple=True,
    help="Record JSON reports from other runs instead of testing; repeatable.",
)
@click.option("--report", "report_file", type=_OUTPUT, help="Write the JSON report here.")
@click.option("--junit", type=_OUTPUT, help="Write JUnit XML here.")
@download_options
@json_option
def command(**given: Any) -> None:
    """Prove that a wheel works on this machine's GPU: load, kernels, models, serve.

    With --model, arguments after `--` go to `vllm serve`.

    \b
    Example:
      archwright smoke --python vllm-env --model openai/gpt-oss-20b -- --max-model-len 8192
    """
    if given["arguments"] and not given["model"]:
        raise InputError(
            f"unexpected argument {given['arguments'][0]!r}",
            fix="Name a wheel with --wheel. Arguments after `--` go to vLLM, and need --model.",
        )
    computed_smoke.check_options(given)
    if given["prepare"]:
        computed_smoke.prepare(given, _options(given))
        return
    outputs = [path for path in (given["report_file"], given["junit"]) if path]
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise InputError("--report and --junit name the same file")
    for path in outputs:
        require_replaceable(path, "a report of `archwright smoke`", is_report)
    if given["imports"]:
        if others := [name for name, value in given.items() if value and name not in _FOR_IMPORT]:
            raise InputError(f"--import runs nothing, so --{others[0]} cannot go with it")
        report = import_reports(given["imports"], given["recipe"])
    else:
        report = _run(given)
    try:
        if record(report):
            progress.note(f"recorded as evidence for the wheel {report.wheel_sha256}")
        if given["report_file"]:
            write_atomically(given["report_file"], json.dumps(report.to_json(), indent=2) + "\n")
        if given["junit"]:
            write_atomically(given["junit"], report.to_junit())
    except OSError:
        if not given["as_json"]:
            _show(report)
        raise
    finish(report.to_json(), given["as_json"], lambda: _show(report), ok=report.ok)
