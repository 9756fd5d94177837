"""A file that is known by its name and hash, wherever it is downloaded from."""

from typing import Annotated

from pydantic import Field

from archwright.core.models import Model

Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
FileName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.+!-]*$", max_length=240)]


class Pin(Model):
    name: FileName
    version: FileName
    file: FileName
    sha256: Sha256
    size: int | None = None
    subdir: FileName | None = None
    """The conda-forge platform folder; unset for a Python package."""
    index: FileName | None = None
    """The name of a Python index other than the default one."""
