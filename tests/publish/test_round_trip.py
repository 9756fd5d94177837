"""The canary's image: built, pushed, pulled back, and started with Podman.

torch, triton and NVIDIA's libraries would add 5 GB to each of those steps, through the same code as
the smaller packages. So they are cut from the wheel's lock, and the container borrows the same
versions from the toolchain.
"""

import hashlib
import json
import re
import shutil
import sys
from pathlib import Path

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

import archwright
from archwright.binary.wheel import Wheel
from archwright.binary.wheel_writer import FromWheel, write_wheel
from archwright.core.machine import host_cpu
from archwright.environment.load_check import load_probe
from archwright.environment.probing import copy_probes
from archwright.publish.image.export import load_commands
from archwright.publish.image.oci import ARCHITECTURES
from archwright.recipe.manifest import FILE_NAME, require_manifest
from archwright.toolchain.install import ensure_toolchain
from programs import need
from support.containers import podman, pull
from support.publishing import output_of, registry

pytestmark = [pytest.mark.toolchain, pytest.mark.xdist_group("image")]

ANYONE = ("--user", "4321:4321")
BORROWED = re.compile(r"torch|triton|nvidia-(?!nvvm|cuda-(cccl|crt|nvcc|runtime)).*")


def image(wheel, out, *options, umask=0o022):
    command = (sys.executable, "-m", "archwright", "image", "--json")
    return json.loads(output_of(*command, "--wheel", wheel, "--out", out, *options, umask=umask))


@pytest.fixture(scope="module")
def wheel(canary_wheel, folder):
    whole = canary_wheel("9.0a", host_cpu())
    manifest = require_manifest(whole)
    kept = tuple(pin for pin in manifest.lock.runtime.wheels if not BORROWED.fullmatch(pin.name))
    runtime = manifest.lock.runtime.model_copy(update={"wheels": kept})
    lock = manifest.lock.model_copy(update={"runtime": runtime})
    with Wheel(whole) as source:
        files = {name: FromWheel(source, name) for name in source.members}
        del files[f"{source.dist_info}/RECORD"]
        slim = manifest.model_copy(update={"lock": lock})
        files[f"{source.dist_info}/{FILE_NAME}"] = slim.to_bytes()
        return write_wheel(folder / whole.name, files)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def built(wheel, folder):
    """The command's result. The image is pulled by its architecture's tag into `folder/pulled`."""
    need("mmdebstrap")
    with registry(folder / "registry") as host:
        result = image(wheel, folder / "first", "--push", f"{host}/canary")
        pull(f"{host}/canary:sm90a-archwright-canary", ARCHITECTURES[host_cpu()], folder / "pulled")
    shutil.rmtree(folder / "registry")
    return result


@pytest.fixture(scope="module")
def run(built, folder):
    """Start the image through its own entry point, which for the canary is Python."""
    with podman(folder / "podman") as engine:
        engine.shell(load_commands(folder / "first")[1].removeprefix("Podman: "))
        yield lambda *argv, options=(): engine.run(*options, built["name"], *argv)


def test_what_is_pulled_is_what_was_built_and_attested(built, folder):
    digest = hashlib.sha256((folder / "pulled/manifest.json").read_bytes()).hexdigest()
    assert built["digest"] == f"sha256:{digest}"
    statement = json.loads((folder / "first.intoto.json").read_text())
    assert statement["subject"][0]["digest"] == {"sha256": digest}
    text = (folder / "first.cdx.json").read_text()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    held = {item["purl"].partition("@")[0] for item in json.loads(text)["components"]}
    assert {
        "pkg:deb/debian/libibverbs1",
        "pkg:conda/python",
        "pkg:pypi/nvidia-cuda-runtime",
    } <= held


def test_a_second_build_on_the_same_base_is_identical(built, wheel, folder):
    base = f"oci:{built['base']['layout']}"
    for suffix in (".cdx.json", ".intoto.json"):  # An earlier image's are replaced.
        (folder / f"second{suffix}").write_bytes((folder / f"first{suffix}").read_bytes() + b" ")
    again = image(wheel, folder / "second", "--base", base, umask=0o077)
    assert again["layers"] == built["layers"]
    assert again["digest"] == built["digest"]
    for suffix in (".cdx.json", ".intoto.json"):
        assert (folder / f"second{suffix}").read_bytes() == (folder / f"first{suffix}").read_bytes()


def test_any_user_loads_the_extension(run, wheel, folder):
    shared = folder / "shared"
    shared.mkdir()
    shared.chmod(0o777)
    copy_probes(shared, "environment/probes")
    manifest = require_manifest(wheel)
    load_probe(manifest.recipe).command([], shared, shared / "request.json")
    borrowed = ensure_toolchain(manifest.recipe, manifest.lock).site
    options = (
        *("--env", "LD_LIBRARY_PATH=/opt/vllm/cuda/lib64/stubs", "--env", "PYTHONPATH=/borrowed"),
        *("--volume", f"{shared}:/mnt", "--volume", f"{borrowed}:/borrowed:ro", *ANYONE),
    )
    assert '"operators": {"canary": 2}' in run(
        "/mnt/probes.py", "/mnt/request.json", options=options
    )


@pytest.mark.parametrize(("options", "user"), [((), "0"), (ANYONE, "4321")])
def test_any_user_has_a_name_caches_and_the_system_libraries(run, options, user):
    code = """
import ctypes, getpass, os, ssl, subprocess
for cache in (".cache/huggingface/hub", ".cache/flashinfer", ".triton"):
    os.makedirs(os.path.expanduser(f"~/{cache}"))
for name in ("ibverbs.so.1", "mlx5.so.1", "rdmacm.so.1", "avdevice.so.61"):
    ctypes.CDLL(f"lib{name}", os.RTLD_NOW)
subprocess.run(["/sbin/ldconfig", "-p"], check=True, capture_output=True)
assert ssl.create_default_context(cafile="/etc/ssl/certs/ca-certificates.crt").get_ca_certs()
print(os.getuid(), getpass.getuser(), os.environ["CUDA_HOME"])
"""
    assert run("-c", code, options=options).split() == [user, "vllm", "/opt/vllm/cuda"]


def test_it_holds_archwright_with_its_recipes(run):
    listed = json.loads(run("recipes", "--json", options=(*ANYONE, "--entrypoint", "archwright")))
    assert "12.1a" in {recipe["arch"] for recipe in listed["recipes"]}


def test_it_holds_every_file_of_archwright(run):
    def files(folder):
        found = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
        return {str(path) for path in found if "__pycache__" not in path.parts}

    script = "cd /opt/archwright/lib/*/site-packages/archwright && find . -type f -printf '%P\\n'"
    held = run("-c", script, options=("--entrypoint", "sh")).splitlines()
    assert files(Path(archwright.__file__).parent) <= set(held)
