"""A probe returns one line when it passes, and raises `Failure` when it does not."""

HOPPER_KERNELS = "hopper.json"
"""Lies beside a check's request, and lists the kernels that ran as Hopper's own code."""


class Failure(Exception):
    """The probe ran to its end, and what it found is wrong."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Failure(message)
