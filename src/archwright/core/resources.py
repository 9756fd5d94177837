"""Finds the recipes, patches, CMake and Docker files that ship with the package."""

from pathlib import Path
from typing import Literal

_PACKAGE = Path(__file__).resolve().parent.parent


def data_folder(name: Literal["cmake", "docker", "patches", "recipes"]) -> Path:
    """The folder inside an installed package, or at the top of a checkout."""
    packaged = _PACKAGE / "data" / name
    return packaged if packaged.is_dir() else _PACKAGE.parent.parent / name
