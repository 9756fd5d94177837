"""Follows the dynamic loader through a package's own libraries."""

import posixpath
import re
from collections.abc import Iterator

from archwright.binary.manylinux import is_system_library
from archwright.check.audit.contents import installed_name
from archwright.check.audit.inventory import Library, Package
from archwright.check.audit.suppliers import owner_of
from archwright.core.findings import Finding
from archwright.core.text import listed

_ORIGIN = re.compile(r"\$ORIGIN\b|\$\{ORIGIN\}")
_LOADS = re.compile(rb"CDLL|LoadLibrary|load_library|dlopen")
_LOADS_GLOBALLY = re.compile(rb"RTLD_GLOBAL")


def own_libraries(package: Package) -> dict[str, Library]:
    """A package's libraries, by file name and by soname."""
    by_soname = {each.elf.soname: each for each in package.libraries if each.elf.soname}
    return by_soname | {each.name: each for each in package.libraries}


def may_preload(package: Package, library: Library, *, globally: bool) -> bool:
    """Whether the package's Python may load a library by hand, before what needs it."""
    loads = _LOADS_GLOBALLY if globally else _LOADS
    # The engine loads other packages' libraries by hand, so its code must name this one.
    stem = library.name.partition(".")[0].encode() if package.is_engine else b""
    return any(stem in text and loads.search(text) for text in package.contents.sources("*.py"))


def check_search_paths(package: Package) -> Iterator[Finding]:
    """A bundled library is of no use unless the loader looks in its folder."""
    own = own_libraries(package)
    needed = {
        own[name].path for each in package.libraries for name in each.elf.needed if name in own
    }
    first = [each for each in package.libraries if each.path not in needed]
    lost: dict[str, list[Library]] = {}
    for library in first if package.whole else ():
        for soname, user in _not_found(package, own, library):
            lost.setdefault(soname, []).append(user)
    for soname, users in lost.items():
        bundled = own[soname]
        folder = posixpath.relpath(
            posixpath.dirname(f"/{bundled.path}"), posixpath.dirname(f"/{users[0].path}")
        )
        message = (
            f"{listed((user.path for user in users), 3)} needs {soname}, and has no RPATH that "
            f"leads to a file of that name; the package holds it as {bundled.path}."
        )
        if may_preload(package, bundled, globally=False):
            message += " Its Python code may load that first."
            yield Finding("library-not-found", "unchecked", message)
        else:
            rpath = "$ORIGIN" if folder == "." else f"$ORIGIN/{folder}"
            rename = "" if bundled.name == soname else f", and name the file {soname}"
            fix = f"Link it with -Wl,-rpath,'{rpath}'{rename}."
            yield Finding("library-not-found", "error", message, fix)


def _not_found(
    package: Package, own: dict[str, Library], first: Library
) -> Iterator[tuple[str, Library]]:
    """Breadth first, as the loader goes. RPATH is handed down, and RUNPATH is not."""
    loaded: set[str] = set()
    queue: list[tuple[Library, list[str]]] = [(first, [])]
    for library, inherited in queue:
        origin = posixpath.dirname(installed_name(library.path)) or "."
        folders = [
            folder.replace(found[0], origin) if (found := _ORIGIN.match(folder)) else folder
            for folder in library.elf.rpath
            if folder.startswith(("$", "/"))
        ]
        searched = folders if library.elf.has_runpath else folders + inherited
        for soname in library.elf.needed:
            # The system, torch and CUDA's packages have copies of their own.
            if (
                soname in loaded
                or soname not in own
                or is_system_library(soname)
                or owner_of(soname)
            ):
                continue
            loaded.add(soname)
            paths = (posixpath.normpath(f"{folder}/{soname}") for folder in searched)
            if not any(map(package.contents.holds, paths)):
                yield soname, library
            queue.append((own[soname], inherited if library.elf.has_runpath else searched))
