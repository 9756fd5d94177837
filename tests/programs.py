"""The programs that tests run. `./nox` runs this file to install those that the machine lacks.

They go into the test environment, without root. A test or a fixture calls `need("skopeo")`, which
skips it by name if that program could not be installed. To add a program, add it to a table below.
"""

import os
import platform
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from archwright.core import process
from archwright.core.errors import ArchwrightError
from archwright.core.files import remove
from archwright.core.machine import host_cpu
from archwright.recipe.resolving import resolve_conda
from archwright.toolchain.conda import install_conda

CONDA_FORGE = {
    "bubblewrap": "bwrap",
    "curl": "curl",
    "gxx 14.*": "gcc g++ cc c++ ar as ld nm objcopy objdump readelf strip",
    "jq": "jq",
    "openssl": "openssl",
    "podman": "podman runc",
    "redis-server": "redis-server",
    "skopeo": "skopeo",
}
DEBIAN = {"docker-registry": "docker-registry", "mmdebstrap": "mmdebstrap"}
"""conda-forge lacks these. They are unpacked from the packages of this machine's distribution."""

HOME = Path(sys.prefix) / "programs"


def need(*programs):
    if missing := [name for name in programs if not shutil.which(name)]:
        stop = pytest.fail if os.environ.get("REQUIRE_PROGRAMS") else pytest.skip
        stop(f"needs {' and '.join(missing)}, which is not installed")


def from_conda_forge(package, prefix):
    install_conda(resolve_conda([package], host_cpu(), platform.libc_ver()[1]), prefix)
    return prefix / "bin"


def from_debian(package, prefix):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "partial").mkdir()
        apt = ["apt-get", "-o", f"Dir::State::Lists={folder}", "-o", f"Dir::Cache={folder}"]
        process.run([*apt, "update"])
        process.run([*apt, "download", package], cwd=Path(folder))
        process.run(["dpkg-deb", "--extract", *Path(folder).glob("*.deb"), prefix])
    return prefix / "usr/bin"


def put_on_path(program):
    """Only this program goes on PATH, but it can find the helpers that were installed with it."""
    script = Path(sys.prefix, "bin", program.name)
    folder, file = shlex.quote(str(program.parent)), shlex.quote(str(program))
    script.write_text(f'#!/bin/sh\nexport PATH="$PATH":{folder}\nexec {file} "$@"\n')
    script.chmod(0o755)


def main():
    HOME.mkdir(exist_ok=True)
    for table, install in ((CONDA_FORGE, from_conda_forge), (DEBIAN, from_debian)):
        for package, names in table.items():
            if not (missing := [name for name in names.split() if not shutil.which(name)]):
                continue
            sys.stderr.write(f"Installing {package}\n")
            prefix = HOME / package.split()[0]
            remove(prefix)
            try:
                folder = install(package, prefix)
            except ArchwrightError as error:
                sys.stderr.write(f"Cannot install it, so its tests will be skipped: {error}\n")
                continue
            for name in missing:
                put_on_path(folder / name)


if __name__ == "__main__":
    main()
