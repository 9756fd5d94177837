from dataclasses import replace
from pathlib import Path

import click

from archwright.builder.amending import amend_wheel
from archwright.cli.options import download_options
from archwright.cli.output import finish, json_option, say, show_findings
from archwright.cli.own_code import own_code_options
from archwright.core.errors import InputError
from archwright.core.machine import host_cpu, parse_cpu
from archwright.environment.install import compatibility_findings, install
from archwright.environment.layout import DEFAULT_FOLDER
from archwright.environment.published_warm import fetch_warm
from archwright.gpu.arch import parse_arch
from archwright.gpu.detect import detect_gpus
from archwright.recipe.catalog import find_recipe
from archwright.wheels.choose import choose_wheel
from archwright.wheels.official import describe_wheel

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FOLDER = click.Path(path_type=Path)


@click.command("install")
@click.option("--index", metavar="URL", help="An index that `archwright index` wrote.")
@click.option("--wheels", type=_FOLDER, help="A folder of wheels.  [default: wheels]")
@click.option("--wheel", type=_FILE, help="This wheel: one of ours, or vLLM's official one.")
@click.option("--venv", type=_FOLDER, default=DEFAULT_FOLDER, show_default=True, help="Where.")
@click.option("--arch", help="12.1a, sm_121a, gb10, ...  [default: this machine's GPU]")
@click.option("--cpu", help="aarch64 or x86_64.  [default: this machine's]")
@click.option("--engine", help="The vLLM release, or `canary`.  [default: the newest recipe]")
@click.option("--version", help="A wheel's whole version, such as 0.35.0+cu130.sm121a.2.")
@click.option("--warm", type=_FILE, help="An archive from `warm`.  [default: the index's]")
@download_options
@own_code_options
@json_option
def command(
    index: str | None,
    wheels: Path | None,
    wheel: Path | None,
    venv: Path,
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
    Python, C++ compiler and CUDA. A folder that holds anything else is left alone.

    \b
    Example:
      archwright install --wheel wheels/vllm-*.whl --venv ~/vllm-env
      archwright install --venv ~/vllm-env --pr 40923
      archwright install --editable ~/vllm --venv ~/dev
    """
    if sum(map(bool, (index, wheels, wheel))) > 1 or (wheel and (version or engine)):
        raise InputError("give one of --index, --wheels and --wheel; the last needs no version")
    if not wheel:
        recipe_file = find_recipe(arch, engine, cpu or host_cpu())
        wheel = choose_wheel(recipe_file, index, wheels or Path("wheels"), version)
    wheel = amend_wheel(wheel, patches)
    manifest = describe_wheel(wheel, arch)
    other_gpu = arch and not parse_arch(manifest.arch).runs_on(parse_arch(arch).capability)
    if other_gpu or (cpu and parse_cpu(cpu) != manifest.cpu):
        raise InputError(f"{wheel.name} is for {manifest.arch} on {manifest.cpu}")
    # Whoever names the target is preparing for another machine, or for a driver yet to come.
    waived = {"wrong-gpu": arch, "old-driver": arch, "wrong-cpu": cpu, "old-glibc": cpu}
    findings = [
        replace(finding, severity="warning") if waived.get(finding.code) else finding
        for finding in compatibility_findings(manifest, detect_gpus())
    ]
    for finding in findings:
        if finding.severity == "error":
            option = "--arch" if finding.code in ("wrong-gpu", "old-driver") else "--cpu"
            raise InputError(finding.message, fix=f"{finding.fix} To go on anyway, pass {option}.")
    warm = warm or (fetch_warm(index, manifest) if index else None)
    installed = install(wheel, venv, warm, arch)
    folder = installed.runtime.folder
    findings += installed.findings

    def show() -> None:
        show_findings(findings)
        state = "is now" if installed.new else "was already"
        say(f"{manifest.package} {manifest.version} {state} installed in {folder}")
        if manifest.package == "vllm":
            say(f"Serve with: archwright serve --venv {folder} MODEL")

    result = {
        "ok": True,
        "venv": folder,
        "python": installed.runtime.python,
        "wheel": wheel.name,
        "version": manifest.version,
        "new": installed.new,
        "findings": [finding.to_json() for finding in findings],
    }
    finish(result, as_json, show)
