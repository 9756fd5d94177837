"""Finds undefined symbols that nothing supplies."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from archwright.binary.demangle import demangle, qualified_name
from archwright.binary.elf import Symbol
from archwright.binary.manylinux import is_system_library
from archwright.check.audit.dependencies import (
    TORCH,
    Closure,
    Dependencies,
    Provider,
    runtime_names,
)
from archwright.check.audit.inventory import Library, Package
from archwright.check.audit.linking import may_preload, own_libraries
from archwright.check.audit.suppliers import may_define, owner_of, supplier_of
from archwright.check.audit.torch_build import abi_finding
from archwright.core.findings import Finding
from archwright.core.text import counted, listed

MAX_NAMED = 10
"""Undefined symbols of one library that get a finding each."""
_INTERPRETER = ("Py", "_Py")
_TORCH_RELEASE = re.compile(r"(?<=torch)_?([0-9])_?([0-9]{1,2})")


def check_symbols(packages: Sequence[Package], dependencies: Dependencies) -> Iterator[Finding]:
    unchecked: dict[str, set[str]] = defaultdict(set)
    for package in packages:
        if package.subject:
            yield from _check_subject(package, dependencies, unchecked)
        elif mismatch := next(_torch_mismatches(package, dependencies), None):
            yield replace(mismatch, severity="warning")
    if unchecked:
        yield _not_checked(unchecked)


def _check_subject(
    package: Package, dependencies: Dependencies, unchecked: dict[str, set[str]]
) -> Iterator[Finding]:
    preloads = cache(lambda name: may_preload(package, own_libraries(package)[name], globally=True))
    own = {name: Provider(each.elf) for name, each in own_libraries(package).items()}
    closures = {each.path: dependencies.closure(each, own) for each in package.libraries}
    for library in _loaded(package, dependencies):
        closure = closures[library.path]
        # It is loaded together with each library that needs it, and with all that those need.
        users = [each for each in package.libraries if _is_in(library, closures[each.path])]
        scopes = [closure, *(closures[user.path] for user in users)]
        providers = [each for scope in scopes for each in scope.found.values()]
        providers += [own[user.name] for user in users]
        lost = set()
        for symbol in _unresolved(library, providers):
            who = _possible_supplier(symbol, library, closure)
            if who := who or _preloaded_supplier(symbol, package, own, preloads):
                unchecked[who].add(symbol.name)
            else:
                lost.add(symbol)
        if of_torch := [symbol for symbol in lost if supplier_of(symbol.name) == "torch"]:
            yield abi_finding(package, library, of_torch, closure)
        yield from _undefined(library, sorted(lost - set(of_torch), key=str), closure)
        yield from _versions(library, closure)


def _torch_mismatches(package: Package, dependencies: Dependencies) -> Iterator[Finding]:
    """For an unrelated library, report only the common fault, which also stops the engine."""
    for library in _loaded(package, dependencies):
        closure = dependencies.closure(library, {})
        if lost := [
            symbol
            for symbol in _unresolved(library, list(closure.found.values()))
            if supplier_of(symbol.name) == "torch"
            and not _possible_supplier(symbol, library, closure)
        ]:
            yield abi_finding(package, library, lost, closure)


def _loaded(package: Package, dependencies: Dependencies) -> Iterator[Library]:
    """A package with a library for each release of torch loads only the one that fits."""
    alike = Counter(
        _TORCH_RELEASE.sub("", name) for name in {each.name for each in package.libraries}
    )
    for library in (each for each in package.libraries if each.elf.undefined):
        release = _TORCH_RELEASE.search(library.name)
        if release and alike[_TORCH_RELEASE.sub("", library.name)] > 1:
            torch = dependencies.find(TORCH, library.elf.cpu)
            if torch and (torch.torch or "").split(".")[:2] != list(release.groups()):
                continue
        yield library


def _is_in(library: Library, closure: Closure) -> bool:
    return library.name in closure.found or library.elf.soname in closure.found


def _preloaded_supplier(
    symbol: Symbol, package: Package, own: dict[str, Provider], preloads: Callable[[str], bool]
) -> str | None:
    """A library of the package that is not linked, but that its Python may load for all to use."""
    siblings = (each for each in package.libraries if symbol.name in own[each.name].names)
    return next((each.name for each in siblings if preloads(each.name)), None)


def _unresolved(library: Library, providers: list[Provider]) -> list[Symbol]:
    """The system's versioned symbols are left to the check of glibc and libstdc++."""
    wanted = [
        symbol
        for symbol in library.elf.undefined
        if not (symbol.weak or symbol.name.startswith(_INTERPRETER))
        and not (symbol.library and is_system_library(symbol.library))
    ]
    names = {symbol.name for symbol in wanted}
    for provider in providers:
        names = names - provider.names
    if names:
        names = names - runtime_names()
    return [symbol for symbol in wanted if symbol.name in names]


def _possible_supplier(symbol: Symbol, library: Library, closure: Closure) -> str | None:
    """What might supply a symbol, of the things that are not available."""
    if symbol.library:
        at_hand = symbol.library not in closure.missing
        return None if at_hand else owner_of(symbol.library) or symbol.library
    absent = sorted(soname for soname in closure.missing if not is_system_library(soname))
    if who := supplier_of(symbol.name):
        # A library that does not link its supplier may rely on its having been loaded before.
        linked = any(owner_of(soname) == who for soname in closure.found)
        # CUDA's libraries also come in through others, such as libtorch_cuda.so.
        routes = {who} if who == "torch" else {who, "torch", None}
        return None if linked and routes.isdisjoint(map(owner_of, absent)) else who
    if symbol.name.startswith("_Z"):
        # The namespaces of the suppliers that we know have been ruled out.
        absent = [name for name in absent if name in library.elf.needed and not owner_of(name)]
    else:
        absent = [name for name in absent if owner_of(name) in ("torch", None)]
    absent = [name for name in absent if may_define(name, symbol.name)]
    return (owner_of(absent[0]) or absent[0]) if absent else None


def _undefined(library: Library, symbols: list[Symbol], closure: Closure) -> Iterator[Finding]:
    fix = (
        "The file or library that defines it was not compiled or linked, often because of an "
        "architecture gate. For vLLM, `archwright plan` names the caller and the gate."
    )
    inferred = "torch" in map(owner_of, closure.missing)
    aside = (
        " torch is not available, but the name is in none of its namespaces." if inferred else ""
    )
    for symbol in symbols[:MAX_NAMED]:
        plain = demangle(symbol.name)
        shown = plain if plain == symbol.name else f"{plain} [{symbol.name}]"
        message = f"{library.path} cannot load: nothing supplies the symbol {shown}.{aside}"
        yield Finding("undefined-symbol", "error", message, fix)
    if rest := symbols[MAX_NAMED:]:
        names = listed((qualified_name(symbol.name) for symbol in rest), 20)
        message = f"{library.path} has {counted(len(rest), 'more undefined symbol')}: {names}."
        yield Finding("undefined-symbol", "error", message, fix)


def _versions(library: Library, closure: Closure) -> Iterator[Finding]:
    for soname, version in library.elf.versions_needed:
        provider = None if is_system_library(soname) else closure.found.get(soname)
        if (
            provider
            and provider.elf.versions_defined
            and version not in provider.elf.versions_defined
        ):
            message = f"{library.path} needs {version} of {soname}, which the available one lacks."
            yield Finding("symbol-version", "error", message, f"Install a newer {soname}.")


def _not_checked(unchecked: dict[str, set[str]]) -> Finding:
    ordered = sorted(unchecked.items(), key=lambda item: (-len(item[1]), item[0]))
    suppliers = listed(f"{who} ({len(names):,})" for who, names in ordered)
    fix = None
    if "torch" in unchecked:
        fix = "Pass --fetch-torch, or --libraries with the environment that it will run in."
    message = f"Symbols expected from libraries that are not available, or not linked: {suppliers}."
    return Finding("symbols-unchecked", "unchecked", message, fix)
