"""The SBOM and the provenance statement that lie beside a wheel."""

from pathlib import Path

from archwright.core.files import write_atomically
from archwright.wheels.provenance import wheel_provenance
from archwright.wheels.release import Release, read_release
from archwright.wheels.sbom import wheel_sbom

SBOM = ".cdx.json"
PROVENANCE = ".intoto.json"


def attestations_of(release: Release) -> dict[str, bytes]:
    """Both documents, by the suffix that each adds to the wheel's name."""
    return {SBOM: wheel_sbom(release), PROVENANCE: wheel_provenance(release)}


def write_attestations(wheel: Path) -> list[Path]:
    """Write both documents beside `wheel`. The same wheel gives the same bytes."""
    paths = []
    for suffix, content in attestations_of(read_release(wheel)).items():
        paths.append(wheel.with_name(wheel.name + suffix))
        write_atomically(paths[-1], content)
    return paths
