"""Calls the function that a request names, and writes down what came of it."""

import faulthandler
import importlib
import json
import os
import sys
import traceback
from pathlib import Path

from .verdict import Failure


def main(request_file: str, result_file: str) -> int:
    faulthandler.enable()
    request = json.loads(Path(request_file).read_text())
    module, _, function = request["probe"].partition(":")
    try:
        probe = getattr(importlib.import_module(f".{module}", __package__), function)
        ok, summary = True, probe(**request["arguments"])
    except Failure as failure:
        ok, summary = False, str(failure)
    except Exception as error:
        traceback.print_exc()
        first_line = str(error).strip().partition("\n")[0]
        ok, summary = False, f"{type(error).__name__}: {first_line}"
    sys.stdout.write(f"{'passed' if ok else 'failed'}: {summary}\n")
    Path(result_file).write_text(json.dumps({"format": 1, "ok": ok, "summary": summary}))
    return 0 if ok else 1


if __name__ == "__main__":
    status = main(*sys.argv[1:])
    sys.stdout.flush()
    sys.stderr.flush()
    # An engine that ran in this process leaves threads behind, which can hold up a normal exit.
    os._exit(status)
