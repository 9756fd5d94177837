"""Chooses the wheel that an image is made of."""

from archwright.core.errors import InputError
from archwright.core.machine import host_cpu, parse_cpu
from archwright.gpu.arch import parse_arch
from archwright.gpu.target import choose_target
from archwright.wheels.choose import WheelQuery, choose_wheel
from archwright.wheels.named import locate, obtain
from archwright.wheels.release import Release, read_release


def choose_release(query: WheelQuery, arch: str | None, cpu: str | None) -> Release:
    """A named wheel must fit whatever else is given."""
    if query.wheel is None:
        target = choose_target(arch=arch, cpu=cpu, option="--arch")
        return read_release(obtain(choose_wheel(query, target)))
    release = read_release(wheel := locate(query.wheel, host_cpu()))
    if arch and parse_arch(arch).capability != release.arch.capability:
        raise InputError(f"{wheel.name} is for {release.arch}, not for {arch}")
    if cpu and parse_cpu(cpu) != release.manifest.cpu:
        raise InputError(f"{wheel.name} is for {release.manifest.cpu}, not for {cpu}")
    return release
