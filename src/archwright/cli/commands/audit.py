"""archwright audit"""

import re
from pathlib import Path

import click

from archwright.check.audit import audit
from archwright.cli.audit_report import show_audit
from archwright.cli.output import finish, json_option
from archwright.core.errors import InputError
from archwright.gpu.target import choose_target
from archwright.wheels.named import locate


def _parse_glibc(text: str) -> tuple[int, int]:
    if found := re.fullmatch(r"2\.([0-9]{1,3})", text.strip()):
        return 2, int(found[1])
    raise InputError(f"{text!r} is not a glibc version", fix="See `ldd --version`: 2.39, say.")


@click.command()
@click.argument("target")
@click.option("--gpu", help="gb10, thor, b200, b300, rtx5090, h100, ...  [default: this machine's]")
@click.option("--arch", help="Any architecture instead of a GPU, such as 12.0 or sm_89.")
@click.option("--driver", help="Such as 580.  [default: this machine's, or the first that fits]")
@click.option("--cpu", help="aarch64 or x86_64.  [default: the one beside that GPU]")
@click.option("--glibc", help="Of the system that will run it, such as 2.35.")
@click.option(
    "--libraries",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    help="A folder, wheel or library that supplies symbols, such as torch's. Repeatable.",
)
@click.option("--fetch-torch", is_flag=True, help="Download the target's torch to check symbols.")
@click.option("--native-only", is_flag=True, help="Fail on any module that has only PTX.")
@json_option
def command(
    target: str,
    gpu: str | None,
    arch: str | None,
    driver: str | None,
    cpu: str | None,
    glibc: str | None,
    libraries: tuple[Path, ...],
    fetch_torch: bool,
    native_only: bool,
    as_json: bool,
) -> None:
    """Tell whether a build will load and run on a GPU, without the GPU.

    TARGET is a wheel, a .so file, an environment's folder, or a requirement such as
    vllm==0.35.0, which is downloaded. None of its code is run.

    \b
    Example:
      archwright audit vllm==0.35.0 --gpu gb10 --driver 580
    """
    chosen = choose_target(gpu, arch, driver=driver, cpu=cpu)
    chosen_glibc = None if glibc is None else _parse_glibc(glibc)
    report = audit(
        locate(target, chosen.cpus[0]),
        chosen.gpu,
        chosen.driver,
        cpu=chosen.cpu,
        libraries=libraries,
        fetch_torch=fetch_torch,
        native_only=native_only,
        glibc=chosen_glibc,
        this_system=gpu is None and arch is None and glibc is None,
        typed_as=target.strip(),
    )
    finish(report.to_json(), as_json, lambda: show_audit(report), ok=report.ok)
