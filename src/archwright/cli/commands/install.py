from pathlib import Path

import click

from archwright.builder.amending import amend_wheel
from archwright.cli.options import download_options
from archwright.cli.output import finish, json_option, say, show_findings
from archwright.cli.own_code import own_code_options
from archwright.core.errors import InputError
from archwright.environment.adding import add_environment, wheel_to_install
from archwright.wheels.choose import WHEELS, WheelQuery

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FOLDER = click.Path(path_type=Path)


@click.command("install")
@click.argument("named", required=False, metavar="[WHEEL]")
@click.option("--index", metavar="URL", help="An index that `archwright index` wrote.")
@click.option("--wheels", type=_FOLDER, help="A folder of wheels.  [default: wheels]")
@click.option("--wheel", help="The same as WHEEL: a file, or vllm==RELEASE for the official one.")
@click.option("--venv", type=_FOLDER, help="Where.  [default: vllm-env, or a new folder beside it]")
@click.option("--arch", help="12.1a, sm_121a, gb10, ...  [default: this machine's GPU]")
@click.option("--cpu", help="aarch64 or x86_64.  [default: this machine's]")
@click.option("--engine", help="The vLLM release, or `canary`.  [default: the newest recipe]")
@click.option("--version", help="A wheel's whole version, such as 0.36.0+cu130.sm121a.1.")
@click.option("--warm", type=_FILE, help="An archive from `warm`.  [default: the index's]")
@download_options
@own_code_options
@json_option
def command(
    named: str | None,
    index: str | None,
    wheels: Path | None,
    wheel: str | None,
    venv: Path | None,
    arch: str | None,
    cpu: str | None,
    engine: str | None,
    version: str | None,
    warm: Path | None,
    patches: list[str],
    as_json: bool,
) -> None:
    """Make an environment that is ready to serve.

    It gets the wheel for this machine, the locked packages that the wheel names, and its own
    Python, C++ compiler and CUDA. A folder that holds anything else is left alone. Without
    --venv, the new environment becomes the default.

    \b
    Example:
      archwright install --wheel wheels/vllm-*.whl --venv ~/vllm-env
      archwright install vllm==0.35.0
      archwright install --venv ~/vllm-env --pr 40923
      archwright install --editable ~/vllm --venv ~/dev
    """
    if sum(each is not None for each in (named, index, wheels, wheel)) > 1:
        raise InputError("give just one of WHEEL, --wheel, --wheels and --index")
    query = WheelQuery(named or wheel, engine, version, index, wheels or WHEELS)
    file = amend_wheel(wheel_to_install(query, arch, cpu), patches)
    installed = add_environment(file, venv, warm=warm, index=index, arch=arch, cpu=cpu)
    folder, findings, manifest = (
        installed.runtime.folder,
        installed.findings,
        installed.runtime.manifest(),
    )

    def show() -> None:
        show_findings(findings)
        state = "is now" if installed.new else "was already"
        say(f"{manifest.package} {manifest.version} {state} installed in {folder}")
        if manifest.package == "vllm":
            say(f"Serve with: archwright serve {f'--venv {folder} ' if venv else ''}MODEL")

    result = {
        "ok": True,
        "venv": folder,
        "python": installed.runtime.python,
        "wheel": file.name,
        "version": manifest.version,
        "new": installed.new,
        "findings": [finding.to_json() for finding in findings],
    }
    finish(result, as_json, show)
