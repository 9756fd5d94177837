"""Writes the commands' help as a page: `python -m archwright.cli.reference > docs/commands.md`."""

import sys

import click

from archwright.cli.group import SECTIONS
from archwright.cli.main import cli

_INTRODUCTION = """# Commands

This page is each command's `--help`. [Conventions](api.md#conventions) has the exit statuses.
To renew it, run `python -m archwright.cli.reference > docs/commands.md`."""


def command_reference() -> str:
    top = click.Context(cli, info_name="archwright", terminal_width=100, **cli.context_settings)
    table, pages = ["| Command | Job |", "|---|---|"], []
    for title, section in SECTIONS.items():
        pages.append(f"## {title}")
        for name, summary in section.items():
            command = cli.get_command(top, name)
            assert command
            text = command.get_help(click.Context(command, top, name, **command.context_settings))
            table.append(f"| [`{name}`](#{name}) | {summary} |")
            pages.append(f"### {name}\n\n```text\n{text}\n```")
    return "\n\n".join([_INTRODUCTION, "\n".join(table), *pages]) + "\n"


if __name__ == "__main__":
    sys.stdout.write(command_reference())
