"""The image that ours is built on: Debian from its packages, or any image pinned by digest."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from archwright.core import progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.files import digest_of, read_text, remove
from archwright.core.machine import Cpu
from archwright.publish.image import debian, oci
from archwright.publish.image.layers import CREATED, make_layer
from archwright.publish.image.programs import skopeo, tls_options
from archwright.publish.image.settings import debian_packages, settings
from archwright.publish.image.survey import Survey, survey
from archwright.store import cache, downloads
from archwright.store.mirrors import without_credentials

_LAYOUT = "oci:"


@dataclass(frozen=True)
class Base:
    name: str
    folder: Path
    """The base's OCI layout, which `--base oci:FOLDER` takes."""
    image: oci.OciImage
    holds: Survey


def find_base(reference: str | None, cpu: Cpu, glibc: str, *, refresh: bool = False) -> Base:
    """The base, checked to run on `cpu` and to have at least `glibc`."""
    if reference is None:
        name, folder = f"debian-{settings().debian.suite}", _debian(cpu, refresh)
    else:
        name, folder = _copy(reference.strip(), cpu)
    image = oci.read_layout(folder)
    wanted = f"linux/{oci.ARCHITECTURES[cpu]}"
    found = f"{image.settings.get('os')}/{image.settings.get('architecture')}"
    if found != wanted:
        raise InputError(f"the base {name} is for {found}, but the wheel needs {wanted}")
    holds = survey(image)
    if not holds.glibc or Version(holds.glibc) < Version(glibc):
        has = f"glibc {holds.glibc}" if holds.glibc else "no glibc"
        raise InputError(f"the base {name} has {has}, but the wheel's packages need glibc {glibc}")
    return Base(name, folder, image, holds)


def _need_network(what: str) -> None:
    if downloads.is_offline():
        raise ArchwrightError(
            f"{what} is not on this machine, and downloads are off",
            fix="Bring a base as an OCI layout, and pass `--base oci:FOLDER`.",
        )


def _debian(cpu: Cpu, refresh: bool) -> Path:
    chosen, packages = settings().debian, debian_packages()

    def make(folder: Path) -> None:
        _need_network("the Debian base")
        with (
            progress.step(f"Making a Debian {chosen.suite} base for {cpu}"),
            tempfile.TemporaryDirectory(dir=folder) as work,
        ):
            layer = make_layer("base", debian.debian_tree(chosen, packages, cpu, Path(work)))
        config = {
            "architecture": oci.ARCHITECTURES[cpu],
            "os": "linux",
            "created": CREATED,
            "config": {"Cmd": ["/bin/bash"]},
            "rootfs": {"type": "layers", "diff_ids": [layer.diff_id]},
            "history": [{"created": CREATED, "created_by": f"archwright: Debian {chosen.suite}"}],
        }
        image = oci.OciImage.of(config, [layer.blob], {})
        oci.write_files(folder, oci.layout_files(image.manifest.descriptor(), image.blobs))

    inputs = digest_of([chosen.model_dump(), packages, debian.mirror()])
    key = f"debian-{chosen.suite}-{cpu}-{inputs[:16]}"
    if refresh:
        _need_network("a newer Debian base")
        with cache.exclusive(cache.area("bases") / key):
            remove(cache.area("bases") / key)
    return cache.ensure("bases", key, make)


def _copy(reference: str, cpu: Cpu) -> tuple[str, Path]:
    """The base's name, and a layout in the cache that skopeo has checked against its digests."""
    if reference.startswith(_LAYOUT):
        path, colon, tag = reference.removeprefix(_LAYOUT).partition(":")
        folder = Path(path).expanduser().resolve()
        name, source = "local", f"{_LAYOUT}{folder}{colon}{tag}"
        identity = read_text(folder / "index.json") + tag
    else:
        name, identity = _pinned(reference)
        source = f"docker://{name}@{identity}"

    def make(folder: Path) -> None:
        if source.startswith("docker:"):
            _need_network(f"the base {name}")
        with progress.step("Copying the base"):
            skopeo(
                *("--override-os", "linux", "--override-arch", oci.ARCHITECTURES[cpu]),
                *("copy", "--quiet", "--remove-signatures", "--retry-times", "3"),
                *(*tls_options(name, "src-"), source, f"{_LAYOUT}{folder}"),
            )

    return name, cache.ensure("bases", f"copy-{cpu}-{digest_of(identity)[:32]}", make)


def _pinned(reference: str) -> tuple[str, str]:
    """The repository and digest of `NAME[:TAG]@sha256:...`."""
    name, _, digest = reference.removeprefix("docker://").rpartition("@")
    if not name or "@" in name or not oci.DIGEST.fullmatch(digest):
        shown = without_credentials(f"://{reference.removeprefix('docker://')}")[3:]
        raise InputError(
            f"the base {shown!r} is not pinned by digest",
            fix="Write it as NAME@sha256:DIGEST, which `skopeo inspect docker://NAME` shows, "
            "or as oci:FOLDER.",
        )
    head, slash, last = name.rpartition("/")
    return head + slash + last.partition(":")[0], digest
