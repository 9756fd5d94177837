"""Compares the torch that a package was built for with the available torch."""

from collections.abc import Iterator, Sequence

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from archwright.binary.demangle import demangle, qualified_name
from archwright.binary.elf import Symbol
from archwright.check.audit.dependencies import TORCH, Closure, Dependencies
from archwright.check.audit.inventory import Library, Package
from archwright.core.findings import Finding
from archwright.core.text import counted, listed

_NEW_STRINGS = "cxx11"


def torch_requirement(package: Package, cpu: str) -> Requirement | None:
    """What the package asks of torch on Linux, with no extras."""
    linux = {"platform_machine": cpu, "platform_system": "Linux", "sys_platform": "linux"}
    for line in package.requires:
        try:
            requirement = Requirement(line)
            applies = not requirement.marker or requirement.marker.evaluate({**linux, "extra": ""})
        except (InvalidRequirement, KeyError, ValueError):
            continue
        if requirement.name.lower() == "torch" and applies:
            return Requirement(f"torch{requirement.specifier}")
    return None


def abi_finding(
    package: Package,
    library: Library,
    symbols: Sequence[Symbol],
    closure: Closure,
) -> Finding:
    """The finding for symbols in torch's namespaces that the available torch lacks."""
    version = closure.found[TORCH].torch if TORCH in closure.found else None
    at_hand = f"torch {version}" if version else "the available one"
    names = listed(map(demangle, sorted(symbol.name for symbol in symbols)), 3)
    message = (
        f"{library.path} was built against another torch: {at_hand} "
        f"lacks {counted(len(symbols), 'symbol')} that it needs: {names}."
    )
    if _strings_differ(symbols, closure):
        message += " The two differ in _GLIBCXX_USE_CXX11_ABI."
    wanted = torch_requirement(package, library.elf.cpu)
    pinned = wanted and wanted.specifier and not (version and _allows(wanted, version))
    install = wanted if pinned else "the torch that it was built with"
    return Finding(
        "torch-abi", "error", message, f"Install {install}, or rebuild against this one."
    )


def _strings_differ(symbols: Sequence[Symbol], closure: Closure) -> bool:
    """Whether torch has a lost function too, but with the other kind of std::string."""
    lost = {(qualified_name(each.name), _string_kind(each.name)) for each in symbols}
    opposite = {(name, not kind) for name, kind in lost if kind is not None}
    offered = (name for provider in closure.found.values() for name in provider.names)
    return bool(opposite) and any(
        (qualified_name(name), _string_kind(name)) in opposite for name in offered
    )


def _string_kind(symbol: str) -> bool | None:
    return True if _NEW_STRINGS in symbol else False if "Ss" in symbol else None


def _allows(requirement: Requirement, version: str) -> bool:
    try:
        return requirement.specifier.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return False


def check_torch_version(
    package: Package, cpu: str, dependencies: Dependencies
) -> Iterator[Finding]:
    wanted = torch_requirement(package, cpu)
    torch = dependencies.find(TORCH, cpu) if wanted else None
    if wanted and torch and torch.torch and not _allows(wanted, torch.torch):
        message = f"{package} asks for {wanted}, and the available torch is {torch.torch}."
        yield Finding("torch-version", "warning", message, f"Install {wanted}.")
