"""Puts source, compiled and reused files together as a wheel, with its manifest."""

from collections.abc import Mapping
from email.parser import BytesHeaderParser
from pathlib import Path

from archwright.binary.elf import is_elf, read_elf
from archwright.binary.manylinux import manylinux_tag
from archwright.binary.wheel_writer import (
    dist_info_name,
    wheel_file,
    wheel_name,
    with_version,
    write_wheel,
)
from archwright.builder.externals import Reused, omitted_paths
from archwright.builder.request import Request
from archwright.core.files import sha256_file
from archwright.recipe.manifest import FILE_NAME, Binary, Manifest
from archwright.recipe.model import Recipe
from archwright.recipe.requirements import with_requirements

MADE_NATIVE = "made-native.txt"
"""Beside what CMake installed: the sources whose commands were changed, one a line."""


def package_folder(recipe: Recipe, source: Path) -> Path:
    return source / recipe.package.replace("-", "_")


def files_under(folder: Path, top: Path) -> dict[str, Path]:
    """The files in `folder`, by their paths from `top`."""
    found = {path.relative_to(top): path for path in folder.rglob("*") if path.is_file()}
    return {str(name): path for name, path in found.items() if "__pycache__" not in name.parts}


def assemble(
    request: Request, source: Path, installed: Path, reused: Mapping[str, Reused], folder: Path
) -> Path:
    """Write the wheel into `folder`. `installed` holds what CMake installed."""
    recipe = request.recipe
    compiled = files_under(installed / package_folder(recipe, source).name, installed)
    files = {name: each.file for name, each in reused.items()}
    files |= files_under(package_folder(recipe, source), source) | compiled
    binaries = {name: path for name, path in sorted(files.items()) if is_elf(path)}
    glibc = tuple(map(int, recipe.compiler.glibc.split(".")))
    platform = manylinux_tag(map(read_elf, binaries.values()), at_least=glibc)
    tag = f"{recipe.project.python_tag}-{platform}"
    manifest = _manifest(request, binaries, {n: reused[n] for n in reused if n not in compiled})
    if (installed / MADE_NATIVE).exists():
        changed = tuple((installed / MADE_NATIVE).read_text().splitlines())
        manifest = manifest.model_copy(update={"made_native": changed})
    info = {**_metadata(request, source), "WHEEL": wheel_file(tag), FILE_NAME: manifest.to_bytes()}
    dist_info = dist_info_name(recipe.package, request.version)
    return write_wheel(
        folder / wheel_name(recipe.package, request.version, tag),
        {**files, **{f"{dist_info}/{name}": content for name, content in info.items()}},
    )


def _metadata(request: Request, source: Path) -> dict[str, bytes]:
    """Upstream's metadata, licences and entry points, by their names in `.dist-info`."""
    metadata = (source / "PKG-INFO").read_bytes()
    if request.lock.requirements is not None:
        metadata = with_requirements(metadata, request.lock.requirements)
    found = {"METADATA": with_version(metadata, request.version)}
    for name in BytesHeaderParser().parsebytes(metadata).get_all("License-File", []):
        found[f"licenses/{name}"] = (source / name).read_bytes()
    for name in ("entry_points.txt", "top_level.txt"):
        for path in source.glob(f"*.egg-info/{name}"):
            found[name] = path.read_bytes()
    return found


def _manifest(
    request: Request, binaries: Mapping[str, Path], reused: Mapping[str, Reused]
) -> Manifest:
    def described(name: str) -> Binary:
        digest = sha256_file(binaries[name])
        if name not in reused:
            return Binary(origin="compiled", sha256=digest)
        return Binary(
            origin="retargeted" if reused[name].retargeted else "reused",
            sha256=digest,
            external=reused[name].external,
        )

    recipe, selection = request.recipe, request.selection
    rehearsed = selection.rehearsed if selection else {}
    return Manifest(
        made_by="build",
        package=recipe.package,
        version=request.version,
        arch=recipe.arch,
        cpu=recipe.cpu,
        host=request.host,
        recipe=recipe,
        lock=request.lock,
        lock_digest=request.lock.digest,
        official=request.lock.official,
        patches=request.patches,
        binaries={name: described(name) for name in binaries},
        omitted=omitted_paths(request),
        models=selection.names if selection else (),
        left_out=selection.left_out if selection else (),
        rehearsed={name: needs.model_dump() for name, needs in rehearsed.items()} or None,
        unreachable=next((each.unreachable for each in reused.values() if each.retargeted), ()),
    )
