"""The list of commands, and how `archwright --help` shows it."""

import importlib
import pkgutil

import click
from click.shell_completion import CompletionItem

from archwright.cli import commands
from archwright.cli.completion import add_completion
from archwright.cli.reporter import reporter, verbosity_options
from archwright.core.text import did_you_mean

SECTIONS = {
    "Make a wheel": {
        "build": "Build a locked, native, audited wheel",
        "retarget": "Make an official wheel native, with no C++ compile",
        "plan": "Find a build's faults without compiling",
        "verify": "Rebuild a wheel and compare the bytes",
    },
    "Run it": {
        "install": "Make an environment that is ready to serve",
        "warm": "Compile now what vLLM would compile at first use",
        "serve": "Serve a model with the right settings for this GPU",
        "environments": "List the environments, choose the default, or remove one",
    },
    "Check it": {
        "audit": "Tell whether a build has code for a GPU",
        "load": "Install and load a wheel without a GPU",
        "rehearse": "Start a model on a virtual GPU",
        "smoke": "Test a wheel on this machine's GPU",
    },
    "Find a fault": {
        "doctor": "Check this machine and an installed vLLM",
        "diagnose": "Find the root cause in a build or vLLM log",
    },
    "Publish": {
        "index": "Add wheels to a static package index",
        "image": "Make a container image of a wheel",
        "support": "Show how far each recipe has been proven",
    },
    "Manage recipes and downloads": {
        "recipes": "List the recipes",
        "lock": "Pin a recipe's inputs, or start a new release",
        "fetch": "Download what an offline build and install need",
        "cache": "Show or prune the cache",
    },
}
SUMMARIES = {name: text for section in SECTIONS.values() for name, text in section.items()}


class Commands(click.Group):
    """Each module of `commands` is one command, imported only when it is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.commands and cmd_name in self.list_commands(ctx):
            command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
            # `serve` passes unknown options to vLLM, which has its own -q.
            if not command.context_settings.get("ignore_unknown_options"):
                command.params.extend(verbosity_options())
            add_completion(command)
            self.add_command(command, cmd_name)
        return self.commands.get(cmd_name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] == "help":
            args = [*args[1:2], "--help"]
        name, known = args[0], self.list_commands(ctx)
        if name not in known and not name.startswith("-") and not ctx.resilient_parsing:
            ctx.fail(f"there is no command {name!r}{did_you_mean(name, known)}")
        # A server may rightly be silent for hours.
        reporter.may_idle = name == "serve"
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        known = self.list_commands(ctx)
        width = max(map(len, known))
        for title, section in SECTIONS.items():
            rows = [(name.ljust(width), text) for name, text in section.items() if name in known]
            with formatter.section(title):
                formatter.write_dl(rows)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        names = [name for name in self.list_commands(ctx) if name.startswith(incomplete)]
        options = click.Command.shell_complete(self, ctx, incomplete)
        return [CompletionItem(name, help=SUMMARIES.get(name)) for name in names] + options
