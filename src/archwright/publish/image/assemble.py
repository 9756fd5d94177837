"""From a wheel to an image: the layers, from stable to volatile, and what attests them."""

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from packageurl import PackageURL

from archwright.core import progress
from archwright.core.files import sha256_file
from archwright.core.findings import Finding
from archwright.core.text import format_size
from archwright.environment.create import Stage, make_runtime
from archwright.environment.layout import locked
from archwright.publish.gate import require_audit
from archwright.publish.image import oci, tools
from archwright.publish.image.base import Base, find_base
from archwright.publish.image.config import image_config, labels_for
from archwright.publish.image.layers import COMPRESSOR, MAX_LAYER_BYTES, Layer, make_layers
from archwright.publish.image.settings import RUNTIME, settings
from archwright.publish.image.tree import Folder, Tree, inside, read_tree, without
from archwright.store import cache
from archwright.store.pins import Pin
from archwright.wheels import provenance, sbom
from archwright.wheels.attestations import PROVENANCE, SBOM
from archwright.wheels.materials import Material
from archwright.wheels.release import Release

MAX_UNPACKED_BYTES = 10_000_000_000
MAX_ENGINE_BYTES = 300_000_000


@dataclass(frozen=True)
class AssembledImage:
    image: oci.OciImage
    base: Base
    layers: tuple[Layer, ...]
    """The layers above the base."""
    attestations: dict[str, bytes]
    """The SBOM and the provenance, by file suffix."""

    @property
    def unpacked(self) -> int:
        return self.base.holds.unpacked + sum(layer.unpacked for layer in self.layers)

    @property
    def findings(self) -> list[Finding]:
        engine = sum(layer.blob.size for layer in self.layers if layer.name.startswith("engine"))
        largest = max(blob.size for blob in self.image.layers)
        sizes = [
            ("image-large", "Unpacked, the image", self.unpacked, MAX_UNPACKED_BYTES),
            ("engine-large", "The engine's layer", engine, MAX_ENGINE_BYTES),
            ("layer-large", "The largest layer", largest, MAX_LAYER_BYTES),
        ]
        return [
            Finding(
                code, "warning", f"{what} is {format_size(size)}; the aim is {format_size(aim)}."
            )
            for code, what, size, aim in sizes
            if size > aim
        ]


def assemble_image(
    release: Release,
    *,
    base: str | None = None,
    refresh_base: bool = False,
    warm: Path | None = None,
    labels: Mapping[str, str] | None = None,
) -> AssembledImage:
    recipe, lock = locked(release.manifest)
    require_audit(release)
    below = find_base(base, lock.cpu, recipe.packages.runtime_glibc, refresh=refresh_base)
    pins = tools.tool_pins(recipe, lock.cpu)
    layers = []
    with tempfile.TemporaryDirectory(dir=cache.area("throwaway")) as work:
        for name, tree in _trees(release, pins, warm, Path(work)):
            with progress.step(f"Packing the layer {name}"):
                layers += make_layers(name, tree)
    every_label = {**labels_for(release, below), **(labels or {})}
    image = oci.OciImage.of(
        image_config(below, layers, recipe, every_label),
        [*below.image.layers, *(layer.blob for layer in layers)],
        every_label,
    )
    asked = {"labels": dict(labels or {}), "warm": warm and f"sha256:{sha256_file(warm)}"}
    return AssembledImage(image, below, tuple(layers), _attest(image, release, below, pins, asked))


def _trees(
    release: Release, pins: tuple[Pin, ...], warm: Path | None, work: Path
) -> Iterator[tuple[str, Tree]]:
    recipe, lock = locked(release.manifest)

    def stage(name: Stage) -> Tree:
        make_runtime(release.path, work / name, final_folder=RUNTIME, stages=[name], warm=warm)
        return read_tree(work / name, RUNTIME)

    engine = stage("engine")  # First, so that an archive that does not fit is refused at once.
    writable = {inside(path): Folder(0o1777) for path in settings().container.writable}
    yield "system", without(stage("system"), settings().leave_out) | writable
    yield "cuda", stage("cuda")
    yield "packages", stage("packages")
    yield "tools", tools.dependencies_tree(pins, recipe, lock.cpu, work / "tools")
    yield "archwright", tools.own_tree(recipe)
    yield "engine", engine


def _attest(
    image: oci.OciImage, release: Release, base: Base, pins: tuple[Pin, ...], asked: oci.Json
) -> dict[str, bytes]:
    subject = Material.of_image(release.package, image.manifest.digest)
    below = Material.of_image("base", base.image.manifest.digest)
    locked_tools = [Material.of_pin(pin) for pin in pins]
    debian = [Material(PackageURL.from_string(purl)) for purl in base.holds.packages]
    own = Material(PackageURL("generic", None, "archwright", tools.version()))
    inputs = [below, sbom.wheel_material(release), *sbom.runtime_materials(release), *locked_tools]
    statement = provenance.statement(
        release.package,
        image.manifest.digest.removeprefix("sha256:"),
        kind="image",
        asked={"wheel": release.path.name, "base": base.image.manifest.digest, **asked},
        internal={"archwright": tools.version(), "compressor": COMPRESSOR},
        inputs=provenance.resources(inputs),
    )
    held = [below, *debian, *locked_tools, own]
    return {SBOM: sbom.image_sbom(subject, release, held), PROVENANCE: statement}
