"""What NVIDIA's cuobjdump sees in a library, to compare our reader with."""

import re
import subprocess

from support.cuda import cuda_tool


def images_of(library):
    """Each image in order, as (`sass` or `ptx`, `sm_121a`, PTX version or None)."""
    argv = [cuda_tool("cuobjdump"), library]
    output = subprocess.run(argv, capture_output=True, text=True, check=False).stdout
    found = re.findall(
        r"Fatbin (elf|ptx) code:\n=+\narch = (\w+)\ncode version = \[(\d+),(\d+)", output
    )
    return [
        ("ptx", arch, (int(major), int(minor))) if kind == "ptx" else ("sass", arch, None)
        for kind, arch, major, minor in found
    ]


def as_cuobjdump_shows(image):
    return image.kind, image.arch.sm, image.version if image.kind == "ptx" else None
