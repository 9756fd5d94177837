"""Chooses the host code that launches a wheel's kernels on this CPU, and pairs their modules."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from archwright.binary.cubin import ptx_kernels, read_cubin
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.machine import host_cpu
from archwright.lowering.modules import BuiltWheel, LibraryModule
from archwright.recipe.manifest import Manifest, read_manifest
from archwright.wheels.choose import build_command

_PRIVATE = re.compile(r"(\d+)(_GLOBAL__N_|_INTERNAL_|(?:CUB|THRUST)_(?=\d+_SM_))")
"""Begins the mangled name of a scope that differs between builds: a file's own, or CUB's."""


def host_wheel(wheel: BuiltWheel) -> Path:
    """The wheel itself, or else a build with the same patches for this CPU, from beside it."""
    own = wheel.manifest
    if own.cpu == host_cpu():
        return wheel.path
    release = wheel.path.name.partition("+")[0]
    for path in sorted(wheel.path.parent.glob(f"{release}+*.sm12*_{host_cpu()}.whl")):
        other = read_manifest(path)
        if other and _source_of(other) == _source_of(own):
            return path
    raise InputError(
        f"{wheel.path.name} is for {own.cpu}, and {wheel.path.parent} has no build of the same "
        f"source for {host_cpu()} whose host code could launch its kernels",
        fix=f"Make one with `{build_command('12.0f', wheel.release, host_cpu())}`.",
    )


def _source_of(manifest: Manifest) -> object:
    return manifest.made_by, manifest.all_patches, manifest.models


def _private_scopes(name: str) -> Iterator[tuple[str, str]]:
    for found in _PRIVATE.finditer(name):
        # An identifier before this one may end in digits, so the length is the last two.
        length = found[1][-2:]
        yield found[2], length + name[found.end(1) : found.end(1) + int(length)]


def _public(name: str) -> str:
    for kind, scope in _private_scopes(name):
        name = name.replace(scope, kind)
    return name


def _by_public_name(module: LibraryModule) -> dict[str, str]:
    return {_public(name): name for name in module.kernels}


def _parameters(module: LibraryModule, names: Sequence[str]) -> list[tuple[int, ...]]:
    code = module.machine_code()
    kernels = ptx_kernels(code) if module.image.kind == "ptx" else read_cubin(code).kernels
    return [kernels[name].parameter_sizes for name in names]


def counterparts(
    modules: Sequence[LibraryModule], host: Sequence[LibraryModule]
) -> dict[LibraryModule, LibraryModule]:
    """Find the host's module that shares most kernels with each. Their parameters must agree."""
    names = {each: _by_public_name(each) for each in (*modules, *host)}
    found: dict[LibraryModule, LibraryModule] = {}
    for module in modules:
        free = [each for each in host if each not in found.values()]
        shared = {each: sorted(names[module].keys() & names[each]) for each in free}
        other = max(free, key=lambda each: (len(shared[each]), -len(each.kernels)), default=None)
        if not (other and shared[other]):
            raise ArchwrightError(f"the host code launches no kernel of {module}")
        ours, theirs = (
            _parameters(each, [names[each][name] for name in shared[other]])
            for each in (module, other)
        )
        for name, own, expected in zip(shared[other], ours, theirs, strict=True):
            if own != expected:
                raise ArchwrightError(
                    f"the host code passes other parameters than {module} takes for {name[:200]}",
                    fix="Build the wheel for this machine's CPU, so that its own host code runs.",
                )
        found[module] = other
    return found


def with_host_names(
    hosts: Mapping[LibraryModule, LibraryModule], module: LibraryModule, ptx: bytes
) -> bytes:
    """Rename the private scopes in a module's PTX to those that the host code registers."""
    theirs = dict(scope for name in hosts[module].kernels for scope in _private_scopes(name))
    for kind, scope in {scope for name in module.kernels for scope in _private_scopes(name)}:
        ptx = ptx.replace(scope.encode(), theirs.get(kind, scope).encode())
    return ptx
