"""A probe returns one line when it passes, and raises `Failure` when it does not."""


class Failure(Exception):
    """The probe ran to its end, and what it found is wrong."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Failure(message)
