"""`index.json`: the record of an index, from which all its pages are made."""

from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import quote

from pydantic import Field

from archwright.core.errors import InputError
from archwright.core.machine import Cpu
from archwright.core.models import Model, read_model
from archwright.gpu.arch import parse_arch
from archwright.store.evidence import Proof
from archwright.store.pins import FileName, Sha256

FILE_NAME = "index.json"
FILES = "files"
"""The folder, beside an architecture's `simple`, with its wheels and what describes them."""


class AuditedFamily(Model):
    name: str
    status: str
    modules: dict[str, int]


class Audit(Model):
    """What the audit that admitted a wheel found."""

    driver: int
    modules: dict[str, int]
    families: tuple[AuditedFamily, ...]
    models: dict[str, str] = {}  # noqa: RUF012 (pydantic copies it)
    """Only older entries have these estimates for kinds of models."""
    remarks: tuple[str, ...]
    """Warnings, and what could not be checked."""


class IndexedWheel(Model):
    file: FileName
    package: FileName
    version: FileName
    arch: Annotated[str, Field(pattern=r"^\d{1,2}\.\d[af]?$")]
    cpu: Cpu
    made_by: Literal["build", "retarget"]
    models: tuple[str, ...]
    """The models that the wheel was pruned for; empty for a complete one."""
    sha256: Sha256
    size: int
    metadata_sha256: Sha256
    requires_python: str | None
    base_url: str | None
    """The address of the wheel and its metadata, if they are not in the index."""
    pins: dict[str, str]
    """Versions of Python, CUDA, torch and triton. Empty if the wheel has no run-time set."""
    audit: Audit
    proofs: tuple[Proof, ...] = ()
    yanked: str | None = None
    """The reason, which may be empty."""

    @property
    def label(self) -> str:
        return parse_arch(self.arch).label

    @property
    def place(self) -> str:
        """The wheel's path in the index. The files that describe it add a suffix to this."""
        return f"{self.label}/{FILES}/{self.file}"

    def url(self, root: str = "") -> str:
        """`root` leads from a page to the top of the index."""
        return self.base_url + quote(self.file) if self.base_url else root + quote(self.place)


class Catalog(Model):
    format: int = 1
    wheels: tuple[IndexedWheel, ...]


def read_catalog(folder: Path) -> dict[str, IndexedWheel]:
    """The entries by file name; none for a new index."""
    path = folder / FILE_NAME
    if path.exists():
        catalog = read_model(Catalog, path, 256 << 20)
        return {entry.file: entry for entry in catalog.wheels}
    if (folder / "index.html").exists():
        raise InputError(
            f"{folder} has an index.html but no {FILE_NAME}, so it is not an index of archwright's",
            fix=f"Choose another folder, or put its {FILE_NAME} back.",
        )
    return {}
