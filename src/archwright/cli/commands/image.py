from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from archwright.builder.amending import amend_wheel
from archwright.cli.options import download_options
from archwright.cli.output import finish, json_option, say, show_findings, show_table
from archwright.cli.source_options import patch_options
from archwright.core.text import format_size
from archwright.publish.image.assemble import AssembledImage, assemble_image
from archwright.publish.image.choose_release import choose_release
from archwright.publish.image.destination import check_destination
from archwright.publish.image.export import export_image, load_commands
from archwright.publish.image.registry import ImageRepository
from archwright.publish.image.tags import tags_for
from archwright.publish.image.tools import lock_tools
from archwright.recipe.catalog import all_recipes
from archwright.wheels.choose import WheelQuery
from archwright.wheels.release import read_release

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _labels(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    pairs = [text.partition("=") for text in given]
    if not all(name.strip() and equals for name, equals, _ in pairs):
        raise click.BadParameter("write it as NAME=VALUE")
    return {name.strip(): text for name, _, text in pairs}


@click.command("image")
@click.option("--arch", help="12.1a, sm_121a, gb10, ...  [default: this machine's GPU]")
@click.option("--engine", help="The vLLM release, or `canary`.  [default: the newest recipe]")
@click.option("--cpu", help="aarch64 or x86_64.  [default: the recipe's]")
@click.option("--wheel", type=_FILE, help="[default: the recipe's wheel in wheels/]")
@click.option("--base", help="NAME@sha256:DIGEST or oci:FOLDER.  [default: a minimal Debian]")
@click.option("--refresh-base", is_flag=True, help="Make the Debian base anew, with its updates.")
@click.option("--warm", type=_FILE, help="An archive from `archwright warm`.")
@click.option("--label", "labels", multiple=True, callback=_labels, help="NAME=VALUE")
@click.option(
    "--out", type=click.Path(path_type=Path), help="A folder or a .tar file.  [default: images/TAG]"
)
@click.option("--push", metavar="REGISTRY/NAME", help="Push it, with your usual credentials.")
@click.option("--keep-tags", is_flag=True, help="Push the build's tag, and move no other.")
@click.option(
    "--revision",
    type=click.IntRange(min=1),
    default=1,
    help="Raise it to push a wheel again in another image.",
)
@click.option("--lock-tools", "relock", is_flag=True, help="Only pin archwright's own packages.")
@patch_options
@download_options
@json_option
def command(
    arch: str | None,
    engine: str | None,
    cpu: str | None,
    wheel: Path | None,
    base: str | None,
    refresh_base: bool,
    warm: Path | None,
    labels: dict[str, str],
    out: Path | None,
    push: str | None,
    keep_tags: bool,
    revision: int,
    relock: bool,
    patches: list[str],
    as_json: bool,
) -> None:
    """Make a container image of a wheel and its locked environment.

    It needs no Docker and no root, and makes an image for either CPU on either host.

    \b
    Example:
      archwright image --arch gb10 --out vllm.tar
    """
    if relock:
        path = lock_tools(all_recipes()[0].recipe)
        finish({"ok": True, "lock": path}, as_json, lambda: say(f"Wrote {path}"))
        return
    if base is not None and refresh_base:
        raise click.UsageError("--refresh-base is for the default base, not for --base")
    repository = ImageRepository(push) if push is not None else None
    release = choose_release(WheelQuery(str(wheel) if wheel else None, engine), arch, cpu)
    release = read_release(amend_wheel(release.path, patches)) if patches else release
    tags = tags_for(release, revision)
    tags = replace(tags, moving=()) if keep_tags else tags
    name, out = f"localhost/{release.package}:{tags.build}", out or Path("images", tags.build)
    check_destination(out)
    made = assemble_image(release, base=base, refresh_base=refresh_base, warm=warm, labels=labels)
    attestations = export_image(made.image, name, out, made.attestations)
    pushed = repository.push(made.image, tags, made.attestations) if repository else []
    result = {"name": name, "out": out, "attestations": attestations, "pushed": pushed}

    def show() -> None:
        rows = [*_layers(made), {"name": "all", **_totals(made)}]
        show_table(
            ("Layer", "Download", "Unpacked"),
            ((row["name"], _size(row["size"]), _size(row["unpacked"])) for row in rows),
        )
        show_findings(made.findings)
        say(f"\n{name}\n{made.image.manifest.digest}")
        for line in [*(f"Pushed {item}" for item in pushed), *load_commands(out)]:
            say(line)

    finish({"ok": True, **result, **_described(made)}, as_json, show)


def _size(count: int) -> str:
    return format_size(count).rjust(9)


def _totals(made: AssembledImage) -> dict[str, Any]:
    return {"size": sum(blob.size for blob in made.image.layers), "unpacked": made.unpacked}


def _layers(made: AssembledImage) -> list[dict[str, Any]]:
    base = {
        "name": "base",
        "digest": made.base.image.manifest.digest,
        "size": sum(blob.size for blob in made.base.image.layers),
        "unpacked": made.base.holds.unpacked,
    }
    own = (
        {"name": it.name, "digest": it.blob.digest, "size": it.blob.size, "unpacked": it.unpacked}
        for it in made.layers
    )
    return [base, *own]


def _described(made: AssembledImage) -> dict[str, Any]:
    return {
        "digest": made.image.manifest.digest,
        "platform": made.image.platform,
        "base": {"name": made.base.name, "layout": made.base.folder},
        **_totals(made),
        "layers": _layers(made),
        "findings": [finding.to_json() for finding in made.findings],
    }
