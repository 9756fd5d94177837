"""Compares the audit's counts for real wheels with counts made from cuobjdump's output.

python tests/compare_with_cuobjdump.py WHEEL...

The second count uses none of archwright's readers or rules.
"""

import struct
import sys
import tempfile
import zipfile
from collections import Counter
from pathlib import Path

from elftools.elf.elffile import ELFFile

from archwright.check.audit import audit
from archwright.gpu.catalog import find_driver, find_gpu
from support.cuobjdump import images_of

MACHINES = [("gb10", 121, 580, (9, 0)), ("b200", 100, 570, (8, 7)), ("h100", 90, 595, (9, 2))]


def containers(library):
    """cuobjdump does not show where a module ends, so it is given one at a time."""
    elf = ELFFile(library)
    section = elf.get_section_by_name(".nv_fatbin")
    data = section.data() if section else b""
    found, position = [], 0
    while (start := data.find(b"\x50\xed\x55\xba", position)) >= 0:
        position = start + sum(struct.unpack_from("<HQ", data, start + 6))
        found.append(data[start:position])
    # The library registers each module with the runtime through one record of 24 bytes.
    records = elf.get_section_by_name(".nvFatBinSegment")
    assert len(found) == (records["sh_size"] // 24 if records else 0)
    return found


def modules_of(wheel, scratch):
    with zipfile.ZipFile(wheel) as archive:
        for name in (name for name in archive.namelist() if name.endswith(".so")):
            (scratch / "library").write_bytes(archive.read(name))
            with (scratch / "library").open("rb") as library:
                for container in containers(library):
                    (scratch / "module.fatbin").write_bytes(container)
                    yield images_of(scratch / "module.fatbin")


def state(images, gpu, newest_ptx):
    def fits(kind, arch):
        number = int(arch.strip("sm_af"))
        if arch.endswith("a"):
            return number == gpu
        any_later_gpu = kind == "ptx" and not arch.endswith("f")
        return number <= gpu and (any_later_gpu or number // 10 == gpu // 10)

    assert images
    versions = [version for kind, arch, version in images if fits(kind, arch)]
    if None in versions:
        return "native"
    if not versions:
        return "absent"
    return "jit" if min(versions) <= newest_ptx else "refused"


def main(wheels):
    agreed = True
    for wheel in wheels:
        with tempfile.TemporaryDirectory() as scratch:
            modules = list(modules_of(wheel, Path(scratch)))
        for name, gpu, driver, ptx in MACHINES:
            theirs = Counter(state(images, gpu, ptx) for images in modules)
            ours = audit(wheel, find_gpu(name), find_driver(driver), record=False).modules
            same = Counter(ours) == theirs
            print(wheel.name, name, driver, ours, "agrees" if same else f"DIFFERS: {theirs}")  # noqa: T201
            agreed &= same
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main([Path(name) for name in sys.argv[1:]]) if sys.argv[1:] else __doc__)
