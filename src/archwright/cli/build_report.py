"""Shows the wheel that a build has made."""

from archwright.builder.pipeline import Built
from archwright.cli.output import duration, say, show_findings
from archwright.core.text import format_size


def show_built(built: Built) -> None:
    show_findings(finding for finding in built.findings if finding.severity != "info")
    say(str(built.wheel))
    effort = f"{duration(built.seconds)}"
    if built.jobs:
        effort += (
            f"; {built.jobs} compiler jobs took {duration(built.cpu_seconds)} of CPU "
            f"and at most {format_size(built.peak_bytes)} each"
        )
    modules = ", ".join(f"{count} {state}" for state, count in built.modules.items())
    rows = {"size": format_size(built.size), "sha256": built.sha256, "modules": modules}
    for name, value in {**rows, "time": effort}.items():
        say(f"  {name:8} {value}")
