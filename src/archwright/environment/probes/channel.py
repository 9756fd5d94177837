"""Sends a probe's events to archwright: a line of JSON for each, and a line for its answer."""

from __future__ import annotations

import json
import os
import socket
import sys
from dataclasses import asdict, dataclass
from typing import Any

ADDRESS_VARIABLE = "ARCHWRIGHT_PROBE_SOCKET"


class ProbeEvent:
    """The base of the dataclasses that probes report. archwright finds each by its class name."""


@dataclass(frozen=True)
class Returned(ProbeEvent):
    """The probe's function came to its end."""

    value: Any


@dataclass(frozen=True)
class Raised(ProbeEvent):
    """The probe's function raised an exception."""

    type: str
    message: str


@dataclass(frozen=True)
class StepBegun(ProbeEvent):
    """Places a crash that follows it."""

    name: str


def report(event: Any) -> Any:
    """Wait until archwright has handled `event`, and return its answer.

    A probe that was started by hand prints its events.
    """
    line = json.dumps([type(event).__name__, asdict(event)]) + "\n"
    if not (address := os.environ.get(ADDRESS_VARIABLE)):
        sys.stdout.write(line)
        return None
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(None)
        connection.connect(address)
        connection.sendall(line.encode())
        with connection.makefile("rb") as answers:
            return json.loads(answers.readline())
