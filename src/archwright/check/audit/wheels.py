"""Reads a wheel into a `Package`, checking every member's CRC on the way."""

import tempfile
from pathlib import Path

from packaging.utils import canonicalize_name

from archwright.binary.elf import MAGIC, UnsupportedElfError
from archwright.binary.reading import FormatError
from archwright.binary.wheel import Wheel
from archwright.check.audit.inventory import LIBRARY_NAME, Package
from archwright.check.audit.loose import LOOSE_GPU_CODE, is_linker_script, note_loose_code
from archwright.core.findings import Finding
from archwright.recipe.manifest import read_manifest


def read_wheel(path: Path) -> Package:
    with Wheel(path) as wheel:
        package = Package(
            name=canonicalize_name(wheel.name),
            version=wheel.version,
            requires=tuple(map(str, wheel.metadata.get_all("Requires-Dist", []))),
            platforms=tuple(sorted({tag.platform for tag in wheel.tags})),
            manifest=read_manifest(path),
        )
        for name in wheel.members:
            with wheel.open(name) as stream:
                start = stream.read(512)
            if start.startswith(MAGIC) and not name.endswith(LOOSE_GPU_CODE):
                _add(package, wheel, name)
            elif LIBRARY_NAME.search(name) and not is_linker_script(start):
                raise FormatError(f"{path}: {name} is not an ELF file")
            else:
                wheel.verify(name)
        note_loose_code(package, wheel.members)
    return package


def _add(package: Package, wheel: Wheel, name: str) -> None:
    with tempfile.TemporaryFile() as copy:
        wheel.copy(name, copy)
        try:
            package.add(name, copy)
        except UnsupportedElfError as error:
            package.notes.append(Finding("wrong-cpu", "warning", f"{name} is {error.message}."))
        except FormatError as error:
            raise FormatError(f"{wheel.path}: {name}: {error.message}") from None
