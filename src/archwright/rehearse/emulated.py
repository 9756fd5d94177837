"""Runs a program of another CPU that starts more of its kind, as an engine starts compilers.

qemu is registered with binfmt_misc inside a private user namespace, so the machine is not changed.
"""

from functools import cache
from pathlib import Path

from archwright.core import process
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.machine import Cpu, host_cpu
from archwright.environment.emulation import Emulator

_ELF_MACHINES: dict[Cpu, int] = {"aarch64": 0xB7, "x86_64": 0x3E}
_FORMATS = Path("/proc/sys/fs/binfmt_misc")
_REGISTER = (
    f'mount -t binfmt_misc none {_FORMATS} && printf %s "$0" > {_FORMATS}/register && exec "$@"'
)


def command_for(cpu: Cpu, command: process.Argv) -> list[str]:
    return [*_prefix(cpu), *map(str, command)]


@cache
def _prefix(cpu: Cpu) -> tuple[str, ...]:
    if cpu == host_cpu():
        return ()
    Emulator(cpu).check_for_compilers()
    qemu, _, model, _, root = Emulator(cpu).argv([])
    settings = ("env", f"QEMU_CPU={model}", f"QEMU_LD_PREFIX={root}")
    magic = r"\x7fELF\x02\x01" + r"\x00" * 12 + rf"\x{_ELF_MACHINES[cpu]:02x}\x00"
    mask = r"\xff" * 6 + r"\x00" * 12 + r"\xff" * 2
    private = ("unshare", "-Urm", "sh", "-c", _REGISTER, f":qemu:M::{magic}:{mask}:{qemu}:")
    try:
        process.run([*private, "true"])
    except ArchwrightError as error:
        if (_FORMATS / f"qemu-{cpu}").exists():
            return settings
        raise InputError(
            f"an engine for {cpu} needs user namespaces and Linux 6.7 here: {error.message}",
            fix=f"Rehearse on {cpu}, or take this machine's engine with --cpu {host_cpu()}.",
        ) from None
    return (*private, *settings)
