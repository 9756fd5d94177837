"""Writes an image as a layout folder or a tar file, which Docker and Podman both load."""

import tarfile
from collections.abc import Mapping
from pathlib import Path
from shlex import quote

from archwright.core.errors import InputError
from archwright.core.files import remove, staged, write_atomically
from archwright.publish.image import oci
from archwright.publish.image.layers import add_file, member

_OWN = {"blobs", "index.json", "manifest.json", "oci-layout"}


def check_destination(out: Path) -> None:
    """Only a file named as an archive, an empty folder or an earlier image is replaced."""
    if not out.name or out.name == "..":
        raise InputError(f"name a folder or a .tar file for the image, not {out}")
    if not out.exists() or (_is_archive(out) and out.is_file()):
        return
    if _is_archive(out) or not out.is_dir() or {p.name for p in out.iterdir()} not in (set(), _OWN):
        raise InputError(
            f"{out} exists, and is not an image of archwright's", fix="Choose another --out."
        )


def export_image(image: oci.Image, name: str, out: Path, beside: Mapping[str, bytes]) -> list[Path]:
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
    with staged(out) as partial:
        if _is_archive(out):
            _write_archive(partial, files)
        else:
            oci.write_files(partial, files)
            remove(out)
    paths = {out.with_name(out.name + suffix): content for suffix, content in beside.items()}
    for path, content in paths.items():
        write_atomically(path, content)
    return list(paths)


def load_commands(out: Path) -> list[str]:
    path = quote(str(out))
    docker = f"docker load -i {path}" if _is_archive(out) else f"tar -cC {path} . | docker load"
    return [f"Docker: {docker}", f"Podman: podman load -i {path}"]


def _is_archive(out: Path) -> bool:
    return out.suffix.lower() == ".tar"


def _write_archive(path: Path, files: Mapping[str, Path | bytes]) -> None:
    with tarfile.TarFile(path, "w", copybufsize=1 << 20) as archive:
        for name, content in files.items():
            add_file(archive, member(name), content)
