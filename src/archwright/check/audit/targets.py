"""Works out what a target is, and reads it."""

import re
from pathlib import Path

from archwright.binary.elf import MAGIC
from archwright.check.audit import kernels
from archwright.check.audit.installed import read_folder
from archwright.check.audit.inventory import ENGINE, LOOSE_GPU_CODE, Package
from archwright.check.audit.loose import add_files
from archwright.check.audit.wheels import read_wheel
from archwright.core.errors import InputError
from archwright.gpu.facts import Capability

_KINDS = "Give a wheel, a .so file, an environment's folder, or a requirement such as vllm==0.35.0."


def environment_of(target: Path) -> Path:
    """The environment of `bin/python`; any other target itself."""
    is_python = re.fullmatch(r"python[0-9.]*", target.name) and target.parent.name == "bin"
    return target.parent.parent if is_python and target.is_file() else target


def read_target(target: Path, capability: Capability) -> list[Package]:
    if target.is_dir():
        packages = read_folder(target, capability)
        if not any(package.gpu_code or package.is_engine for package in packages):
            raise InputError(f"there is no shared library in {target}", fix=_KINDS)
        return packages
    if not target.is_file():
        state = "is not a regular file" if target.exists() else "does not exist"
        raise InputError(f"{target} {state}", fix=_KINDS)
    try:
        with target.open("rb") as stream:
            start = stream.read(4)
    except OSError as error:
        raise InputError(f"cannot read {target}: {error.strerror}") from None
    if start == MAGIC or target.name.endswith(LOOSE_GPU_CODE):
        return [_read_library(target, capability)]
    if start.startswith(b"PK") or target.suffix.lower() == ".whl":
        return [read_wheel(target, capability)]
    raise InputError(f"{target} is neither a wheel nor an ELF library", fix=_KINDS)


def _read_library(path: Path, capability: Capability) -> Package:
    of_engine = path.absolute().parent.name == ENGINE or kernels.for_release(None).owns(path.name)
    package = Package(ENGINE if of_engine else path.name, whole=False)
    add_files(package, [path], path.parent, capability)
    if not package.gpu_code:
        raise InputError(f"{path} is not a library, a program or GPU code", fix=_KINDS)
    return package
