"""Writes an image as a layout folder or a tar file, which Docker and Podman both load."""

import tarfile
from collections.abc import Mapping
from pathlib import Path
from shlex import quote

from archwright.core.files import remove, staged, write_atomically
from archwright.publish.image import oci
from archwright.publish.image.destination import check_destination, is_archive
from archwright.publish.image.layers import add_file, member


def export_image(
    image: oci.OciImage, name: str, out: Path, beside: Mapping[str, bytes]
) -> list[Path]:
    """`name` is what it loads as. Returns the paths of `beside`, whose keys are suffixes."""
    check_destination(out)
    annotations = {"io.containerd.image.name": name, "org.opencontainers.image.ref.name": name}
    top = image.manifest.descriptor(annotations=annotations, platform=image.platform)
    for_docker = {
        "Config": image.config.place,
        "RepoTags": [name],
        "Layers": [layer.place for layer in image.layers],
    }
    files = {"manifest.json": oci.canonical([for_docker]), **oci.layout_files(top, image.blobs)}
    with staged(out.resolve()) as partial:
        if is_archive(out):
            _write_archive(partial, files)
        else:
            oci.write_files(partial, files)
            remove(out.resolve())
    paths = {out.with_name(out.name + suffix): content for suffix, content in beside.items()}
    for path, content in paths.items():
        write_atomically(path, content)
    return list(paths)


def load_commands(out: Path) -> list[str]:
    """A folder goes through tar: given the folder itself, Podman names the image after it."""
    path = quote(str(out))
    before, after = ("", f" -i {path}") if is_archive(out) else (f"tar -cC {path} . | ", "")
    return [f"{name}: {before}{name.lower()} load{after}" for name in ("Docker", "Podman")]


def _write_archive(path: Path, files: Mapping[str, Path | bytes]) -> None:
    with tarfile.TarFile(path, "w", copybufsize=1 << 20) as archive:
        for name, content in files.items():
            add_file(archive, member(name), content)
