"""in-toto statements with SLSA provenance. They hold no time and no run's identity."""

import json
from collections.abc import Iterable, Mapping

from archwright.recipe.stable import stable_dict
from archwright.wheels.materials import Material
from archwright.wheels.release import Release

MEDIA_TYPE = "application/vnd.in-toto+json"


def wheel_provenance(release: Release) -> bytes:
    manifest = release.manifest
    pins = [manifest.official] if manifest.official else []
    if manifest.lock and manifest.made_by == "build":
        pins = list(dict.fromkeys([*manifest.lock.build_pins(manifest.host), *pins]))
    patches = [{"name": item.name, "digest": {"sha256": item.sha256}} for item in manifest.patches]
    chosen = {"arch", "cpu", "models", "recipe"}
    return statement(
        release.path.name,
        release.sha256,
        kind=manifest.made_by,
        asked={key: value for key, value in stable_dict(manifest).items() if key in chosen},
        internal=manifest.model_dump(include={"host", "lock_digest"}, exclude_none=True),
        inputs=[*resources(map(Material.of_pin, pins)), *patches],
    )


def resources(materials: Iterable[Material]) -> list[dict[str, object]]:
    return [
        {"uri": str(material.purl), "digest": {"sha256": material.sha256}}
        for material in dict.fromkeys(materials)
    ]


def statement(
    name: str,
    sha256: str,
    *,
    kind: str,
    asked: Mapping[str, object],
    internal: Mapping[str, object],
    inputs: Iterable[Mapping[str, object]],
) -> bytes:
    """`kind` is the command that made the subject, and `asked` what its user chose."""
    document = {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"name": name, "digest": {"sha256": sha256}}],
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {
            "buildDefinition": {
                "buildType": f"urn:archwright:{kind}:1",
                "externalParameters": asked,
                "internalParameters": internal,
                "resolvedDependencies": list(inputs),
            },
            "runDetails": {"builder": {"id": "urn:archwright"}},
        },
    }
    return json.dumps(document, indent=1, sort_keys=True).encode() + b"\n"
