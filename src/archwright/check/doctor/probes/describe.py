"""Says what this Python has installed, and imports none of it."""

from __future__ import annotations

import os
import platform
import sysconfig
from importlib import metadata


def distributions() -> list[dict[str, object]]:
    found: list[dict[str, object]] = []
    for distribution in metadata.distributions():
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


def describe() -> dict[str, object]:
    # Debian's own scheme names a folder that never holds the headers.
    paths = sysconfig.get_paths("posix_prefix")
    return {
        "version": platform.python_version(),
        "cpu": platform.machine(),
        "scripts": sysconfig.get_path("scripts"),
        "include": paths["include"],
        "variables": dict(os.environ),
        "distributions": distributions(),
    }
