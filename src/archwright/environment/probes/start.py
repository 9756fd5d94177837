"""Calls the function that a request names, and reports what came of it.

This file is copied beside the probes' package as `probes.py`. Usage: python probes.py REQUEST.json
"""

import faulthandler
import importlib
import json
import os
import sys
import traceback
from pathlib import Path

PACKAGE = "_archwright_probe"
"""The name under which the copied folders of archwright are imported."""


def main(request_file: str) -> int:
    faulthandler.enable()
    if (here := str(Path(__file__).resolve().parent)) not in sys.path:
        sys.path.insert(0, here)
    channel = importlib.import_module(f"{PACKAGE}.environment.probes.channel")
    request = json.loads(Path(request_file).read_text())
    module, _, name = request["probe"].partition(":")
    try:
        function = getattr(importlib.import_module(f"{PACKAGE}.{module}"), name)
        channel.report(channel.Returned(function(**request["arguments"])))
    except Exception as error:
        traceback.print_exc()
        channel.report(channel.Raised(type(error).__name__, str(error)))
        return 1
    return 0


if __name__ == "__main__":
    status = main(sys.argv[1])
    sys.stdout.flush()
    sys.stderr.flush()
    # An engine leaves threads behind, and its orderly shutdown takes seconds and shows nothing.
    os._exit(status)
