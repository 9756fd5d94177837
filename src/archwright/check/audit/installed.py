"""Reads an environment, or any folder, into packages."""

import os
from collections import defaultdict
from email.parser import HeaderParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name

from archwright.binary.record import read_record
from archwright.check.audit.contents import Contents
from archwright.check.audit.inventory import ENGINE, Package
from archwright.check.audit.loose import add_files, binaries_under
from archwright.core.errors import InputError
from archwright.core.files import read_text
from archwright.core.models import parse_json
from archwright.gpu.facts import Capability
from archwright.recipe.manifest import read_manifest


def site_folders(folder: Path) -> list[Path]:
    """The folders of installed packages of an environment; empty for any other folder."""
    if any(folder.glob("*.dist-info")):
        return [folder]
    found = (
        *folder.glob("lib*/python3*/site-packages"),
        *folder.glob("lib/python3*/dist-packages"),
    )
    return list({site.resolve(): site for site in sorted(found, reverse=True)}.values())


def read_folder(folder: Path, capability: Capability) -> list[Package]:
    if sites := site_folders(folder):
        return _read_sites(sites, capability)
    # The engine's own folder, or a checkout in which it was built.
    engine = next((path for path in (folder / ENGINE, folder) if _is_engine_folder(path)), None)
    package = Package(ENGINE if engine else folder.resolve().name, whole=False)
    package.contents = _python_under(folder, engine or folder)
    add_files(package, binaries_under(engine or folder), folder, capability)
    return [package]


def _python_under(root: Path, folder: Path) -> Contents:
    """The Python files of a package that has no RECORD to list them."""
    return Contents(root, tuple(path.relative_to(root).as_posix() for path in folder.rglob("*.py")))


def _is_engine_folder(path: Path) -> bool:
    return path.resolve().name == ENGINE and (path / "__init__.py").is_file()


def _read_sites(sites: list[Path], capability: Capability) -> list[Package]:
    found = [(site, *entry) for site in sites for entry in _distributions(site)]
    has_engine = any(package.is_engine for _, package, _ in found)
    only_nvidias = all(package.is_nvidias for _, package, paths in found if paths)
    for root, package, paths in found:
        package.subject = (
            package.is_engine if has_engine else only_nvidias or not package.is_nvidias
        )
        if paths and not paths[0].is_relative_to(root):
            root = Path(os.path.commonpath([path.parent for path in paths])).parent
            package.contents = _python_under(root, root / package.name.replace("-", "_"))
        add_files(package, paths, root, capability)
    return [package for _, package, paths in found if paths or package.is_engine]


def _distributions(site: Path) -> list[tuple[Package, list[Path]]]:
    unowned = {path.relative_to(site).as_posix(): path for path in binaries_under(site)}
    by_name: dict[str, tuple[Package, list[Path]]] = {}
    for info in sorted(site.glob("*.dist-info")):
        package = _described(info)
        members = tuple(read_record(info))
        package.contents = Contents(site, members)
        paths = [unowned.pop(member) for member in members if member in unowned]
        paths += by_name.get(package.name, (package, []))[1]
        by_name[package.name] = (package, paths or _editable_binaries(info, package.name))
    strays = defaultdict(list)
    for member, path in unowned.items():
        strays[canonicalize_name(member.partition("/")[0])].append(path)
    for name, paths in strays.items():
        by_name.setdefault(name, (Package(name, whole=False), []))[1].extend(paths)
    return list(by_name.values())


def _text(path: Path) -> str:
    """A file that installers may leave out, and that old packages wrote in other encodings."""
    try:
        return read_text(path, 64 << 20) if path.is_file() else ""
    except InputError:
        return ""


def _described(info: Path) -> Package:
    name, _, version = info.stem.partition("-")
    metadata, wheel = (
        HeaderParser().parsestr(_text(info / file)) for file in ("METADATA", "WHEEL")
    )
    platforms = (str(tag).strip().rpartition("-")[2] for tag in wheel.get_all("Tag", []))
    return Package(
        name=canonicalize_name(name),
        version=str(metadata["Version"] or version).strip(),
        requires=tuple(map(str, metadata.get_all("Requires-Dist", []))),
        platforms=tuple(sorted({part for text in platforms for part in text.split(".")})),
        manifest=read_manifest(info),
    )


def _editable_binaries(info: Path, name: str) -> list[Path]:
    """After `pip install -e`, a package's libraries lie in its checkout."""
    text = _text(info / "direct_url.json")
    if '"editable"' not in text:
        return []
    match parse_json(text, info / "direct_url.json"):
        case {"url": str(url), "dir_info": {"editable": True}}:
            checkout, module = Path(unquote(urlsplit(url).path)), name.replace("-", "_")
            return [*binaries_under(checkout / module), *binaries_under(checkout / "src" / module)]
    return []
