import json
import shutil
import sys

from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from archwright.core.files import sha256_file
from archwright.recipe.manifest import Patch
from archwright.wheels.attestations import write_attestations
from support.publishing import output_of, pin_of, released_wheel

PATCHES = tuple(Patch(name=f"{n}.patch", sha256=n * 64, text=f"+ line {n}\n") for n in "12")


def test_the_sbom_is_valid_and_names_binaries_patches_and_packages(tmp_path, kernels, dependency):
    wheel = released_wheel(tmp_path, kernels, needs=[dependency], patches=PATCHES)
    text = write_attestations(wheel)[0].read_text()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    document = json.loads(text)
    subject = document["metadata"]["component"]
    assert subject["hashes"][0]["content"] == sha256_file(wheel)
    assert subject["components"][0]["hashes"][0]["content"] == sha256_file(kernels)
    assert len(subject["pedigree"]["patches"]) == 2
    (leaf,) = document["components"]
    assert leaf["purl"] == f"pkg:pypi/leaf@1.0?file_name={dependency.name}"
    assert leaf["hashes"][0]["content"] == sha256_file(dependency)


def test_provenance_names_the_wheel_and_every_input(tmp_path, dependency):
    wheel = released_wheel(tmp_path, patches=PATCHES, official=pin_of(dependency))
    statement = json.loads(write_attestations(wheel)[1].read_text())
    assert statement["subject"] == [{"name": wheel.name, "digest": {"sha256": sha256_file(wheel)}}]
    definition = statement["predicate"]["buildDefinition"]
    assert definition["externalParameters"]["recipe"]["arch"] == "12.1a"
    inputs = {item["digest"]["sha256"]: item for item in definition["resolvedDependencies"]}
    assert set(inputs) == {"c" * 64, "1" * 64, "2" * 64, sha256_file(dependency)}
    assert inputs["c" * 64]["uri"] == (
        "pkg:conda/gxx@14.3?build=h1_2&channel=conda-forge&subdir=linux-64&type=conda"
    )


def test_another_process_folder_and_time_give_the_same_bytes(tmp_path, kernels, dependency):
    wheel = released_wheel(tmp_path / "one", kernels, needs=[dependency], patches=PATCHES)
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    code = f"import pathlib, sys, {write_attestations.__module__} as m; "
    code += "m.write_attestations(pathlib.Path(sys.argv[1]))"
    output_of(sys.executable, "-c", code, tmp_path / "two" / wheel.name)
    for path in write_attestations(wheel):
        assert path.read_bytes() == (tmp_path / "two" / path.name).read_bytes()
