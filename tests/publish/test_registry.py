"""Pushing to Debian's docker-registry, on loopback."""

import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from archwright.core import progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.publish.image.registry import ImageRepository, parse_repository
from archwright.publish.image.tags import Tags, tags_for
from archwright.publish.image.tree import File
from archwright.wheels.release import read_release
from support.publishing import denying, output_of, registry, released_wheel, small_image

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture
def repository(tmp_path):
    with registry(tmp_path / "registry") as host:
        yield ImageRepository(f"{host}/team/vllm")


def image(text, architecture="arm64"):
    return small_image({"version": File(text.encode())}, architecture)


def pulled(repository, tag, architecture):
    """The config that a machine with this CPU gets."""
    options = ("--config", "--raw", "--tls-verify=false", f"docker://{repository.name}:{tag}")
    return output_of("skopeo", "--override-arch", architecture, "inspect", *options).encode()


def test_one_tag_serves_both_cpus_and_only_shared_tags_move(repository):
    spark, workstation, newer = image("1"), image("1", "amd64"), image("2")
    repository.push(spark, Tags("spark-1", ("sm121a", "latest")), {})
    repository.push(workstation, Tags("rtx-1", ("sm120a", "latest")), {})
    assert pulled(repository, "latest", "arm64") == spark.config.content
    repository.push(newer, Tags("spark-2", ("sm121a", "latest")), {})
    assert pulled(repository, "latest", "arm64") == newer.config.content
    assert pulled(repository, "latest", "amd64") == workstation.config.content
    assert pulled(repository, "sm121a", "arm64") == newer.config.content
    assert repository.read("spark-1").digest == spark.manifest.digest
    repository.push(spark, Tags("spark-1", ("sm121a",)), {})
    assert pulled(repository, "sm121a", "arm64") == spark.config.content


def test_a_builds_tag_never_moves(repository):
    first = image("1")
    repository.push(first, Tags("build", ("sm121a",)), {})
    with pytest.raises(ArchwrightError, match="never moves"):
        repository.push(image("2"), Tags("build", ("sm121a",)), {})
    assert repository.read("build").digest == first.manifest.digest
    assert pulled(repository, "sm121a", "arm64") == first.config.content


@pytest.mark.parametrize(("status", "code"), [(401, "UNAUTHORIZED"), (403, "DENIED")])
def test_a_first_push_works_where_a_missing_repository_is_denied(tmp_path, status, code):
    stored, first = tmp_path / "data/docker/registry/v2/repositories/vllm", image("1")
    with (
        registry(tmp_path) as host,
        denying(host, lambda: not stored.exists(), status, code) as front,
    ):
        ImageRepository(f"{front}/vllm").push(first, Tags("build", ("latest",)), {})
        for tag in ("build", "latest"):
            assert pulled(ImageRepository(f"{host}/vllm"), tag, "arm64") == first.config.content


def test_no_tag_moves_in_a_repository_that_cannot_be_read(repository):
    first, (host, name) = image("1"), repository.name.split("/", 1)
    repository.push(first, Tags("build", ()), {})
    with (
        denying(host, lambda: True, 403, "DENIED") as front,
        pytest.raises(ArchwrightError, match="denied"),
    ):
        ImageRepository(f"{front}/{name}").push(image("2"), Tags("build", ()), {})
    assert repository.read("build").digest == first.manifest.digest


def test_a_single_image_under_a_shared_tag_is_left_alone(repository):
    theirs = image("theirs")
    repository.push(theirs, Tags("latest", ()), {})
    with pytest.raises(ArchwrightError, match="did not push"):
        repository.push(image("ours"), Tags("build", ("latest",)), {})
    assert repository.read("latest").digest == theirs.manifest.digest


def test_attestations_are_pushed_with_the_image_as_their_subject(repository, tmp_path):
    made = image("1")
    repository.push(made, Tags("build", ()), {".cdx.json": b'{"bomFormat": "CycloneDX"}'})
    source = f"docker://{repository.name}:{made.manifest.digest.replace(':', '-')}.cdx"
    output_of("skopeo", "copy", "--src-tls-verify=false", source, f"dir:{tmp_path / 'sbom'}")
    manifest = json.loads((tmp_path / "sbom/manifest.json").read_text())
    assert manifest["subject"]["digest"] == made.manifest.digest
    assert "CycloneDX" in (tmp_path / "sbom" / manifest["layers"][0]["digest"][7:]).read_text()


def test_dockers_credentials_are_used_and_never_shown(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("REGISTRY_AUTH_FILE", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR"):
        monkeypatch.delenv(name, raising=False)
    shown, secrets = [], ["hunter"]
    with (
        registry(tmp_path / "registry", ("me", "hunter2")) as host,
        progress.listening(shown.append),
    ):

        def push(password):
            secrets.append(base64.b64encode(f"me:{password}".encode()).decode())
            (tmp_path / "config.json").write_text(
                json.dumps({"auths": {host: {"auth": secrets[-1]}}})
            )
            return ImageRepository(f"{host}/vllm").push(image("1"), Tags("build", ("latest",)), {})

        with pytest.raises(ArchwrightError) as refused:
            push("hunter1")
        assert "docker login" in refused.value.fix
        assert push("hunter2") == [f"{host}/vllm:build", f"{host}/vllm:latest"]
    text = repr([shown, vars(refused.value)])
    assert not any(secret in text for secret in secrets)


@pytest.mark.parametrize(
    ("wheel", "revision", "build", "moving"),
    [
        ({}, 1, "0.35.0-cu130.sm121a.1-arm64", "sm121a latest"),
        ({}, 2, "0.35.0-cu130.sm121a.1-arm64-r2", "sm121a latest"),
        ({"arch": "12.0a", "cpu": "x86_64"}, 1, "0.35.0-cu130.sm120a.1-amd64", "sm120a latest"),
        ({"arch": "12.0a"}, 1, "0.35.0-cu130.sm120a.1-arm64", "sm120a"),
        (
            {"models": ("gpt-oss",)},
            1,
            "0.35.0-cu130.sm121a.1-arm64",
            "sm121a-gpt-oss latest-gpt-oss",
        ),
        ({"name": "demo"}, 1, "0.35.0-cu130.sm121a.1-demo-arm64", "sm121a-demo latest-demo"),
    ],
)
def test_tags(tmp_path, wheel, revision, build, moving):
    release = read_release(released_wheel(tmp_path, **{"name": "vllm", "cpu": "aarch64", **wheel}))
    assert tags_for(release, revision) == Tags(build, tuple(moving.split()))


@pytest.mark.parametrize(
    "text", ["vllm", "team/vllm", "r.test/vllm:1", "r.test/", "me:hunter2@r.test/vllm", "-x/y", ""]
)
def test_a_repository_needs_a_registry_and_nothing_more(text):
    with pytest.raises(InputError) as refused:
        parse_repository(text)
    assert "hunter2" not in refused.value.message


def test_a_repository_is_read_as_people_type_it():
    assert parse_repository(" docker://R.test:5000/Team/vLLM/\n") == "r.test:5000/team/vllm"


@given(st.text("ab.:/-_@ 1", max_size=14))
def test_any_text_is_a_clean_repository_or_an_input_error(text):
    try:
        name = parse_repository(text)
    except InputError:
        return
    assert parse_repository(name) == name
    assert not set(name.partition("/")[2]) & set(":@ ")
