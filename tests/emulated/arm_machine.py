"""Runs a command in an aarch64 root folder, where every program that it starts is emulated too.

Needs qemu-user-static and Linux 6.7 or later, where a user namespace can have a binfmt_misc of its
own: nothing is registered on the machine itself.
"""

import shutil
import subprocess
import sys

from archwright.environment.emulation import write_cpu_files

# The first 20 bytes of an aarch64 executable or shared object, and which of their bits count.
MAGIC = bytes.fromhex("7f454c46 02010100 00000000 00000000 0200b700")
MASK = bytes.fromhex("ffffffff ffffff00 ffffffff ffffffff feffffff")

ENTER = """
root=$1 rule=$2 shared=$3 chroot=$(command -v chroot)
shift 3
mount -t binfmt_misc none "$root/binfmt"
printf %s "$rule" > "$root/binfmt/register"
mount --rbind /dev "$root/dev"
mount --bind "$shared" "$root$shared"
mount --rbind /proc "$root/proc"
mount --bind "$root/cpuinfo" "$root/proc/cpuinfo"
exec "$chroot" "$root" "$@"
"""


def find_qemu():
    return shutil.which("qemu-aarch64-static") or sys.exit("this needs Debian's qemu-user-static")


def run_on(root, command, shared, variables, stdout=None):
    """The command has no network, and sees the folder `shared` at its usual path."""
    write_cpu_files(root)
    (root / "proc/cpuinfo").rename(root / "cpuinfo")
    for folder in ("binfmt", "dev", "tmp", shared.relative_to("/")):
        (root / folder).mkdir(parents=True, exist_ok=True)
    magic, mask = ("".join(f"\\x{byte:02x}" for byte in data) for data in (MAGIC, MASK))
    settings = [f"{name}={value}" for name, value in variables.items()]
    return subprocess.run(
        [
            *("unshare", "--map-root-user", "--mount", "--net", "sh", "-ec", ENTER, "sh"),
            *(root, f":aarch64:M::{magic}:{mask}:{find_qemu()}:F", shared),
            *("env", *settings, *command),
        ],
        env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "QEMU_CPU": "neoverse-n1"},
        stdout=stdout,
        text=True,
        check=True,
    ).stdout
