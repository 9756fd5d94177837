"""archwright environments"""

from dataclasses import asdict

import click

from archwright.cli.output import finish, json_option, say, show_table
from archwright.core.errors import InputError
from archwright.core.text import format_size, listed
from archwright.environment import listing
from archwright.serve.unit_file import require_no_service_in


@click.command("environments")
@click.option("--use", metavar="NAME", help="Make this one the default.")
@click.option("--remove", metavar="NAME", help="Delete this one.")
@json_option
def command(use: str | None, remove: str | None, as_json: bool) -> None:
    """List the environments, choose the default, or remove one.

    NAME is an environment's folder, its version, or its release.

    \b
    Example:
      archwright environments --use 0.35.0
    """
    if use is not None and remove is not None:
        raise InputError("--use cannot go with --remove")
    if use is not None:
        listing.use_environment(listing.named_environment(use))
    if remove is not None:
        runtime = listing.named_environment(remove)
        require_no_service_in(runtime.folder)
        left = listing.remove_environment(runtime)
        say(f"Removed the environment in {runtime.folder}.", stderr=True)
        if left:
            say(f"Your own files stay: {listed(left)}", stderr=True)
    found = listing.list_environments()

    def show() -> None:
        rows = [
            (
                "*" * each.default,
                each.version or "gone",
                format_size(each.size) if each.version else "",
                f"{each.last_used.astimezone():%Y-%m-%d}" if each.last_used else "",
                each.folder,
            )
            for each in found
        ]
        if rows:
            show_table(("", "Version", "Size", "Last used", "Folder"), rows)
        else:
            say("There is no environment yet. `archwright serve MODEL` sets one up.")

    finish({"ok": True, "environments": list(map(asdict, found))}, as_json, show)
