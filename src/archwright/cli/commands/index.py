from pathlib import Path

import click

from archwright.cli.output import finish, json_option, say, show_table
from archwright.core import progress
from archwright.environment.published_warm import publish_warm
from archwright.publish.index.catalog import IndexedWheel
from archwright.publish.index.update import Update, update_index


@click.command("index")
@click.argument("wheels", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--out", required=True, type=click.Path(path_type=Path), help="The index's folder.")
@click.option("--base-url", help="Serve these wheels from this address, not from the folder.")
@click.option(
    "--warm",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="An archive from `archwright warm`, which `install` then takes too.",
)
@click.option("--yank", multiple=True, help="A file name or version that installers should avoid.")
@click.option("--reason", help="Why it is yanked; installers show this.")
@click.option("--unyank", multiple=True, help="A file name or version to restore.")
@json_option
def command(
    wheels: tuple[Path, ...],
    out: Path,
    base_url: str | None,
    warm: tuple[Path, ...],
    yank: tuple[str, ...],
    reason: str | None,
    unyank: tuple[str, ...],
    as_json: bool,
) -> None:
    """Add audited wheels to a static package index.

    Each architecture gets its own, such as OUT/sm121a/simple/, and OUT/index.html describes them
    all. Published wheels stay and never change. With no WHEELS, the pages are brought up to date.

    \b
    Example:
      archwright index wheels/*.whl --out site
    """
    if reason is not None and not yank:
        raise click.UsageError("--reason goes with --yank")
    if base_url is not None and not wheels:
        raise click.UsageError("--base-url applies to the wheels that are named with it")
    update = update_index(
        out, wheels, base_url=base_url, yank=yank, reason=reason or "", unyank=unyank
    )
    archives = [publish_warm(archive, out) for archive in warm]
    for archive in archives:
        progress.note(f"added {archive}")
    shown = {"file", "version", "arch", "cpu", "sha256", "size", "yanked"}
    result = {
        "ok": True,
        "index": out,
        "added": update.added,
        "warm": archives,
        "uploads": update.uploads,
        "wheels": [{**item.model_dump(include=shown), "url": item.url()} for item in update.wheels],
    }
    finish(result, as_json, lambda: _show(update, out))


def _state(entry: IndexedWheel, update: Update) -> str:
    if entry.yanked is not None:
        return "yanked"
    return "added" if entry.file in update.added else ""


def _show(update: Update, out: Path) -> None:
    show_table(
        ["Index", "Wheel", ""],
        ([f"{item.label}/simple/", item.file, _state(item, update)] for item in update.wheels),
    )
    say(f"\nLanding page: {out / 'index.html'}")
    if update.uploads:
        say("Before the pages go live, upload these to the base URL:")
        for path in update.uploads:
            say(f"  {path}")
