"""Writes what this Python has installed to a JSON file. Imports none of it."""

from __future__ import annotations

import json
import os
import platform
import sys
import sysconfig
from importlib import metadata
from pathlib import Path


def distributions() -> list[dict[str, object]]:
    found: list[dict[str, object]] = []
    for distribution in metadata.distributions(path=sys.path[1:]):
        try:
            fields = distribution.metadata
            name, version = fields["Name"], fields["Version"]
            requires = fields.get_all("Requires-Dist") or []
        except (KeyError, OSError, TypeError, ValueError):
            continue  # What an interrupted installation left behind.
        if name and version:
            info = str(getattr(distribution, "_path", ""))
            found.append({"name": name, "version": version, "requires": requires, "info": info})
    return found


if __name__ == "__main__":
    # Debian's own scheme names a folder that never holds the headers.
    paths = sysconfig.get_paths("posix_prefix")
    description = {
        "version": platform.python_version(),
        "cpu": platform.machine(),
        "scripts": sysconfig.get_path("scripts"),
        "include": paths["include"],
        "variables": dict(os.environ),
        "distributions": distributions(),
    }
    Path(sys.argv[1]).write_text(json.dumps(description))
