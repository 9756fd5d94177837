"""A locked set of wheels as a requirements file."""

from collections.abc import Iterable

from archwright.store.pins import Pin


def hashed_requirements(pins: Iterable[Pin]) -> str:
    """Text for `pip install --require-hashes -r` and for uv: each package admits one file."""
    return "".join(
        f"{pin.name}=={pin.version} --hash=sha256:{pin.sha256}\n"
        for pin in sorted(pins, key=lambda pin: pin.name)
    )
