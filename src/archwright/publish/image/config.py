"""How the image starts, and its labels."""

from collections.abc import Sequence

from archwright.publish.image import oci, tools
from archwright.publish.image.base import Base
from archwright.publish.image.layers import CREATED, Layer
from archwright.publish.image.settings import RUNTIME, settings
from archwright.recipe.model import Recipe
from archwright.wheels.release import Release

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_OCI = "org.opencontainers.image."


def labels_for(release: Release, base: Base) -> dict[str, str]:
    manifest = release.manifest
    standard = {
        "title": release.package,
        "description": f"{release.package} for {release.arch.sm} on {manifest.cpu}",
        "version": manifest.version,
        "licenses": release.license,
        "base.digest": base.image.manifest.digest,
    }
    own = {
        "version": tools.version(),
        "arch": manifest.arch,
        "models": ",".join(manifest.models),
        "wheel": release.path.name,
        "wheel.sha256": release.sha256,
        "lock.sha256": manifest.lock_digest,
    }
    return {
        **{_OCI + name: text for name, text in standard.items() if text},
        **{f"archwright.{name}": text for name, text in own.items() if text},
    }


def image_config(
    base: Base, layers: Sequence[Layer], recipe: Recipe, labels: dict[str, str]
) -> oci.Json:
    """The image's configuration, which keeps only the variables of the base's."""
    container, below = settings().container, base.image.settings
    inherited = dict(line.partition("=")[::2] for line in below.get("config", {}).get("Env") or ())
    variables = {
        **inherited,
        **container.environment,
        "NVIDIA_REQUIRE_CUDA": f"cuda>={recipe.cuda_release}",
        "PATH": f"{RUNTIME}/bin:{inherited.get('PATH', _PATH)}",
    }
    earlier = below.get("history") or [{} for _ in base.image.layers]
    history = [{"created": CREATED, "created_by": f"archwright: {item.name}"} for item in layers]
    return {
        **base.image.platform,
        "created": CREATED,
        "config": {
            "Entrypoint": ["vllm", "serve"] if recipe.package == "vllm" else ["python"],
            "Env": [f"{name}={text}" for name, text in sorted(variables.items())],
            "ExposedPorts": {f"{container.port}/tcp": {}},
            "Labels": labels,
            "WorkingDir": container.workdir,
        },
        "rootfs": {
            "type": "layers",
            "diff_ids": [*below["rootfs"]["diff_ids"], *(layer.diff_id for layer in layers)],
        },
        "history": [*earlier, *history],
    }
