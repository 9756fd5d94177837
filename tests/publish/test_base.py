import pytest

from archwright.core.errors import InputError
from archwright.publish.image.base import find_base
from archwright.publish.image.export import export_image
from archwright.publish.image.registry import ImageRepository
from archwright.publish.image.tags import Tags
from archwright.publish.image.tree import File
from support.publishing import DAMAGES, registry, small_image

pytestmark = pytest.mark.usefixtures("empty_cache")

STATUS = b"""\
Package: libc6
Status: install ok installed
Architecture: arm64
Version: 2.39-0ubuntu8

Package: gone
Status: deinstall ok config-files
Version: 1
"""
UBUNTU = {
    "usr/lib/aarch64-linux-gnu/libc.so.6": File(b"GLIBC_2.38\0stable release version 2.39.\n"),
    "usr/lib/os-release": File(b"NAME=Ubuntu\nID=ubuntu\n"),
    "var/lib/dpkg/status": File(STATUS),
}


def test_a_digest_of_several_platforms_gives_the_wheels_and_is_kept(tmp_path):
    arm = small_image(UBUNTU, "arm64")
    with registry(tmp_path / "registry") as host:
        repository = ImageRepository(f"{host}/base")
        repository.push(small_image(UBUNTU, "amd64"), Tags("a", ("both",)), {})
        repository.push(arm, Tags("b", ("both",)), {})
        reference = f"{host}/base:both@{repository.read('both').digest}"
        assert find_base(reference, "aarch64", "2.35").image.manifest.digest == arm.manifest.digest
    base = find_base(reference, "aarch64", "2.39")
    assert base.holds.packages == ("pkg:deb/ubuntu/libc6@2.39-0ubuntu8?arch=arm64",)


@pytest.mark.parametrize(
    ("tree", "cpu", "glibc", "message"),
    [
        (UBUNTU, "x86_64", "2.35", "is for linux/arm64"),
        (UBUNTU, "aarch64", "2.40", "has glibc 2.39"),
        ({"lib/ld-musl-aarch64.so.1": File(b"")}, "aarch64", "2.35", "has no glibc"),
    ],
)
def test_a_base_that_cannot_run_the_wheel_is_refused(tmp_path, tree, cpu, glibc, message):
    export_image(small_image(tree, "arm64"), "localhost/base:1", tmp_path / "base", {})
    with pytest.raises(InputError, match=message):
        find_base(f"oci:{tmp_path / 'base'}", cpu, glibc)


@pytest.mark.parametrize("part", ["copy-*/index.json", "copy-*/blobs/*/*", "survey-*/survey.json"])
def test_a_damaged_base_is_copied_again(tmp_path, empty_cache, part):
    export_image(small_image(UBUNTU, "arm64"), "localhost/base:1", tmp_path / "base", {})
    first = find_base(f"oci:{tmp_path / 'base'}", "aarch64", "2.35")
    whole = {path: path.read_bytes() for path in empty_cache.glob(f"bases/{part}")}
    assert whole
    for path, content in whole.items():
        DAMAGES["truncated"](path)
        assert find_base(f"oci:{tmp_path / 'base'}", "aarch64", "2.35") == first
        assert path.read_bytes() == content


@pytest.mark.parametrize("text", ["ubuntu:24.04", "ubuntu@sha256:12ab", "me:hunter2@r.test/a", ""])
def test_a_base_must_be_pinned(text):
    with pytest.raises(InputError, match="not pinned") as refused:
        find_base(text, "aarch64", "2.35")
    assert "hunter2" not in refused.value.message
