"""archwright verify"""

from dataclasses import asdict
from pathlib import Path

import click

from archwright.builder.verify import verify_wheel
from archwright.cli.diagnosis import explained
from archwright.cli.options import download_options, scheduler_options
from archwright.cli.output import finish, json_option, say
from archwright.core.scheduler import Scheduler


@click.command("verify")
@click.argument("wheel", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--source", help="For a build from your own source: its folder or git+URL.")
@scheduler_options
@download_options
@json_option
def command(wheel: Path, source: str | None, scheduler: Scheduler, as_json: bool) -> None:
    """Rebuild WHEEL from its manifest, without the compiler cache, and compare the bytes.

    \b
    Example:
      archwright verify wheels/vllm-0.36.0+*.whl
    """
    with explained(as_json):
        verdict = verify_wheel(wheel, scheduler, source)

    def show() -> None:
        if verdict.same:
            say(f"identical: {verdict.sha256}")
            return
        say(f"different: {verdict.sha256} was rebuilt as {verdict.rebuilt_sha256}")
        for difference in verdict.differences:
            say(f"  {difference}")
        say(f"The rebuilt wheel is {verdict.kept}")

    finish({"ok": verdict.same, **asdict(verdict)}, as_json, show, ok=verdict.same)
