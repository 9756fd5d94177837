"""Downloads qemu and aarch64's C and C++ libraries, for an x86_64 machine that lacks them."""

import shutil
from pathlib import Path

from archwright.core import progress
from archwright.core.files import digest_of, remove
from archwright.core.models import Model, read_model
from archwright.store import cache
from archwright.store.pins import Pin
from archwright.toolchain.conda import install_conda

GCC_LIBRARIES = ("libgcc_s.so.1", "libstdc++.so.6")
"""NVIDIA's compilers expect the system to have these."""
_SYSROOT = "aarch64-conda-linux-gnu/sysroot"


class _EmulatorPins(Model):
    conda: tuple[Pin, ...]
    """conda-forge's `qemu-execve-aarch64` with its libraries, and `sysroot_linux-aarch64`."""
    gcc_libraries: tuple[Pin, ...]
    """For aarch64; the sysroot lacks them."""


def downloaded_qemu() -> Path:
    return _prefix() / "bin/qemu-execve-aarch64"


def downloaded_c_library() -> Path:
    return _prefix() / _SYSROOT


def _prefix() -> Path:
    pins = read_model(_EmulatorPins, Path(__file__).with_name("emulator.lock.json"))

    def install(prefix: Path) -> None:
        with progress.step("Installing qemu and the C and C++ libraries for aarch64"):
            install_conda(pins.conda, prefix)
            install_conda(pins.gcc_libraries, prefix / "gcc")
            for name in GCC_LIBRARIES:
                shutil.copy(prefix / "gcc/lib" / name, prefix / _SYSROOT / "lib")
            remove(prefix / "gcc")

    key = digest_of([pin.sha256 for pin in (*pins.conda, *pins.gcc_libraries)])
    return cache.ensure("emulation", f"qemu-{key[:16]}", install)
