"""Takes the GB10 image through a registry, and loads the engine in it under qemu.

    nox -s arm_image [-- options of `archwright image`]

The image is pushed to docker-registry on loopback, pulled back with skopeo and unpacked. The load
probe then runs with the image as its root, and with the image's own variables.
"""

import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from arm_machine import find_qemu, run_on

from archwright.environment.layout import Runtime, locked
from archwright.environment.load_check import load_probe
from archwright.environment.probing import copy_probes
from archwright.store import cache
from support.containers import pull
from support.publishing import registry


def round_trip(folder, options):
    with registry(folder / "registry") as host:
        command = [sys.executable, "-m", "archwright", "image", "--arch", "12.1a", "--json"]
        command += ["--out", folder / "image", "--push", f"{host}/vllm", *options]
        built = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        pull(f"{host}/vllm:{built['name'].rpartition(':')[2]}", "arm64", folder / "pulled")
    for name in ("registry", "image"):
        shutil.rmtree(folder / name)
    pulled = hashlib.sha256((folder / "pulled/manifest.json").read_bytes()).hexdigest()
    assert built["digest"] == f"sha256:{pulled}"
    return built


def unpack(pulled, root):
    """Return the image's variables."""

    def blob(descriptor):
        return pulled / descriptor["digest"].removeprefix("sha256:")

    manifest = json.loads((pulled / "manifest.json").read_text())
    root.mkdir()
    for layer in manifest["layers"]:
        subprocess.run(["tar", "--no-same-owner", "-xf", blob(layer), "-C", root], check=True)
        blob(layer).unlink()
    settings = json.loads(blob(manifest["config"]).read_text())["config"]["Env"]
    return dict(setting.split("=", 1) for setting in settings)


def load(root, variables, shared):
    inside = Runtime(Path(variables["VIRTUAL_ENV"]))
    recipe, _ = locked(Runtime(root / inside.folder.relative_to("/")).manifest())
    shared.mkdir()
    copy_probes(shared, "environment/probes")
    command = load_probe(recipe).command(["python"], shared, shared / "request.json")
    variables = {**variables, "LD_LIBRARY_PATH": inside.driver_stubs}
    output = run_on(root, command, shared, variables, subprocess.PIPE)
    events = [json.loads(line) for line in output.splitlines() if line.startswith('["')]
    assert all(fields["ok"] for kind, fields in events if kind == "StepEnded"), output
    return events


def main():
    find_qemu()
    with tempfile.TemporaryDirectory(dir=cache.area("work"), prefix="arm-image-") as temporary:
        folder = Path(temporary)
        built = round_trip(folder, sys.argv[1:])
        variables = unpack(folder / "pulled", folder / "root")
        loaded = load(folder / "root", variables, folder / "shared")
    json.dump({"image": built, "load": loaded}, sys.stdout, indent=1)


if __name__ == "__main__":
    main()
