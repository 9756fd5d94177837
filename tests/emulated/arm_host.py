"""Builds the canary as a DGX Spark does, on an x86_64 machine: python tests/emulated/arm_host.py

archwright is installed on the Python of a bare arm64 Debian, and every program that it starts is
an aarch64 one under qemu. The wheel is then audited and loaded. Needs qemu-user-static,
libc6-arm64-cross, mmdebstrap, and Linux 6.7 or later, where a user namespace can have a
binfmt_misc of its own: nothing is registered on the machine itself.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from archwright import __version__
from archwright.build.request import request_for
from archwright.environment.emulation import write_cpu_files
from archwright.publish.image.debian import mirror
from archwright.recipe.catalog import find_recipe
from archwright.store import cache, downloads
from archwright.store.index import Platform
from archwright.store.uv import uv_pip

CHECKOUT = Path(__file__).resolve().parents[2]
SUITE, PYTHON = "trixie", "3.13"
PACKAGES = "base-files,coreutils,dash,libstdc++6,python3"

# The first 20 bytes of an aarch64 executable or shared object, and which of their bits count.
MAGIC = bytes.fromhex("7f454c46 02010100 00000000 00000000 0200b700")
MASK = bytes.fromhex("ffffffff ffffff00 ffffffff ffffffff feffffff")

ENTER = """
root=$1 rule=$2 cache=$3
shift 3
mount -t binfmt_misc none "$root/binfmt"
printf %s "$rule" > "$root/binfmt/register"
mount --rbind /dev "$root/dev"
mount --bind "$cache" "$root$cache"
mount --rbind /proc "$root/proc"
mount --bind "$root/cpuinfo" "$root/proc/cpuinfo"
exec chroot "$root" "$@"
"""

# Nothing compiled earlier is used, and nothing measured under emulation is remembered.
COLD = """
import platform
from archwright.cli.main import main
from archwright.store import cache

assert platform.machine() == "aarch64"
with cache.emptied("objects", "extensions", "results", "costs", "evidence"):
    main()
"""


def make_machine(root):
    subprocess.run(
        [
            *("mmdebstrap", "--quiet", "--mode=chrootless", "--skip=check/chrootless"),
            *("--variant=extract", "--architectures=arm64", f"--include={PACKAGES}"),
            *("--", SUITE, root, *filter(None, [mirror()])),
        ],
        check=True,
    )
    site = root / f"usr/local/lib/python{PYTHON}/dist-packages"
    version = {"SETUPTOOLS_SCM_PRETEND_VERSION": __version__}
    uv_pip("install", Platform("aarch64", PYTHON), "--target", site, CHECKOUT, **version)
    (root / "etc/ssl/certs").mkdir(parents=True, exist_ok=True)
    shutil.copy(site / "certifi/cacert.pem", root / "etc/ssl/certs/ca-certificates.crt")
    write_cpu_files(root)
    (root / "proc/cpuinfo").rename(root / "cpuinfo")
    for folder in ("binfmt", "dev", "tmp", cache.cache_root().relative_to("/")):
        (root / folder).mkdir(parents=True, exist_ok=True)


def run_on(root, qemu, *command):
    """Run a command on the machine, which has no network."""
    magic, mask = ("".join(f"\\x{byte:02x}" for byte in data) for data in (MAGIC, MASK))
    subprocess.run(
        [
            *("unshare", "--map-root-user", "--mount", "--net", "sh", "-ec", ENTER, "sh"),
            *(root, f":aarch64:M::{magic}:{mask}:{qemu}:F", cache.cache_root(), *command),
        ],
        env={
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": "/tmp",
            "QEMU_CPU": "neoverse-n1",
            "ARCHWRIGHT_CACHE": str(cache.cache_root()),
        },
        check=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("wheels/arm-host"))
    parser.add_argument("--jobs", default=str(os.cpu_count()))
    options = parser.parse_args()
    qemu = shutil.which("qemu-aarch64-static")
    if not qemu or not shutil.which("mmdebstrap"):
        parser.error("needs Debian's qemu-user-static and mmdebstrap")
    request = request_for(find_recipe("12.1a", "canary", None, None), host="aarch64")
    downloads.fetch_all(request.lock.build_pins("aarch64"))
    with tempfile.TemporaryDirectory(dir=cache.area("work"), prefix="arm-host-") as folder:
        root = Path(folder, "root")
        make_machine(root)
        build = ("build", "--engine", "canary", "--arch", "12.1a", "--offline", "--out", "/out")
        run_on(root, qemu, "python3", "-c", COLD, *build, "--jobs", options.jobs)
        options.out.mkdir(parents=True, exist_ok=True)
        wheel = shutil.copy(next(root.glob("out/*.whl")), options.out)
    for check in (("audit", wheel, "--gpu", "gb10"), ("load", wheel)):
        subprocess.run([sys.executable, "-m", "archwright", *check], check=True)


if __name__ == "__main__":
    main()
