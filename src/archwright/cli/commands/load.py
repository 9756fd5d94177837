from pathlib import Path

import click

from archwright.cli.options import download_options
from archwright.cli.output import finish, json_option, say, show_table
from archwright.environment.load_check import load_wheel


@click.command("load")
@click.argument("wheel", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--unpack-all",
    is_flag=True,
    help="Have pip unpack the dependencies too, instead of finding them linked from the cache.",
)
@download_options
@json_option
def command(wheel: Path, unpack_all: bool, as_json: bool) -> None:
    """Prove without a GPU that a wheel installs and loads.

    pip installs it into a throwaway environment of its locked packages. Then the engine is
    imported, each extension is loaded with every symbol bound, and its operators are looked up. A
    stub stands in for the driver. A wheel for another CPU runs under qemu.

    \b
    Example:
      archwright load wheels/vllm-0.36.0+*.whl
    """
    report = load_wheel(wheel, unpack_all=unpack_all)

    def show() -> None:
        if not report.ok:
            say("\n".join(report.output.splitlines()[-40:]), stderr=True)
        rows = ((step.name, "ok" if step.ok else "FAILED", step.detail) for step in report.steps)
        show_table(("Step", "Result", "Detail"), rows)
        say(f"{wheel.name} {'loads' if report.ok else 'does not load'} ({report.on}).")

    finish({"wheel": wheel.name, **report.to_json()}, as_json, show, ok=report.ok)
