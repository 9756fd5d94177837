"""CycloneDX documents that depend on nothing but their subject: no clock, no random serial."""

import json
import uuid
from collections.abc import Iterable

from cyclonedx.model import AttachedText, HashAlgorithm, HashType, Property
from cyclonedx.model.bom import Bom, BomMetaData
from cyclonedx.model.component import Component, ComponentType, Diff, Patch, Pedigree
from cyclonedx.model.component import PatchClassification as PatchKind
from cyclonedx.output.json import JsonV1Dot6

from archwright.wheels.materials import Material
from archwright.wheels.release import Release


def wheel_sbom(release: Release) -> bytes:
    """The wheel, each of its binaries, and the packages that it is locked to run with."""
    return _document(_engine(release), map(_component, runtime_materials(release)))


def image_sbom(image: Material, release: Release, others: Iterable[Material]) -> bytes:
    """`others` is what the image holds beside the wheel and its run-time set."""
    held = dict.fromkeys([*runtime_materials(release), *others])
    return _document(_component(image), [_engine(release), *map(_component, held)])


def runtime_materials(release: Release) -> list[Material]:
    lock = release.manifest.lock
    pins = [*lock.runtime.conda, *lock.runtime.wheels] if lock else []
    return [Material.of_pin(pin) for pin in pins]


def wheel_material(release: Release) -> Material:
    version = release.manifest.version
    return Material.of_wheel(release.package, version, release.path.name, release.sha256)


def _hashes(sha256: str | None) -> list[HashType]:
    return [HashType(alg=HashAlgorithm.SHA_256, content=sha256)] if sha256 else []


def _component(material: Material) -> Component:
    return Component(
        type=ComponentType.CONTAINER if material.purl.type == "oci" else ComponentType.LIBRARY,
        name=material.purl.name,
        version=material.purl.version,
        purl=material.purl,
        bom_ref=str(material.purl),
        hashes=_hashes(material.sha256),
    )


def _properties(**values: str | None) -> list[Property]:
    return [Property(name=f"archwright:{key}", value=text) for key, text in values.items() if text]


def _engine(release: Release) -> Component:
    manifest = release.manifest
    engine = _component(wheel_material(release))
    engine.properties.update(
        _properties(arch=manifest.arch, cpu=manifest.cpu, models=",".join(manifest.models))
    )
    engine.components.update(
        Component(
            type=ComponentType.FILE,
            name=path,
            bom_ref=f"file:{path}",
            hashes=_hashes(binary.sha256),
            properties=_properties(origin=binary.origin, external=binary.external),
        )
        for path, binary in manifest.binaries.items()
    )
    sources = filter(None, (manifest.lock.sdist if manifest.lock else None, manifest.official))
    ancestors = [_component(Material.of_pin(pin)) for pin in sources]
    patches = [
        Patch(type=PatchKind.UNOFFICIAL, diff=Diff(text=AttachedText(content=patch.text)))
        for patch in manifest.patches
    ]
    if ancestors or patches:
        engine.pedigree = Pedigree(ancestors=ancestors, patches=patches)
    return engine


def _document(subject: Component, components: Iterable[Component]) -> bytes:
    bom = Bom(
        serial_number=uuid.uuid5(uuid.NAMESPACE_URL, f"{subject.purl}#{subject.hashes[0].content}"),
        metadata=BomMetaData(component=subject),
        components=components,
    )
    bom.register_dependency(subject, bom.components)
    document = json.loads(JsonV1Dot6(bom).output_as_string())
    del document["metadata"]["timestamp"]
    return json.dumps(document, indent=1, sort_keys=True).encode() + b"\n"
