import hashlib
import io
import json
import os
import random
import tarfile

import pytest
import zstandard

from archwright.core.errors import InputError
from archwright.core.files import remove
from archwright.publish.image import layers
from archwright.publish.image.export import export_image
from archwright.publish.image.layers import make_layer
from archwright.publish.image.tree import File, Folder, Link, read_tree
from support.publishing import output_of, small_image

pytestmark = pytest.mark.usefixtures("empty_cache")


def plain(layer):
    return zstandard.ZstdDecompressor().decompressobj().decompress(layer.blob.content.read_bytes())


def members(layer):
    with tarfile.open(fileobj=io.BytesIO(plain(layer))) as archive:
        return {member.name: member for member in archive}


def test_times_modes_order_and_cores_leave_no_trace(tmp_path, empty_cache, monkeypatch):
    # Large enough for zstd to split it among its workers.
    contents = {"big": random.Random(0).randbytes(1 << 20) * 24, "é" * 120: b"", "a.txt": b"a"}
    digests = set()
    for cores, mode, names in ((1, 0o600, list(contents)), (3, 0o664, list(contents)[::-1])):
        folder = tmp_path / str(cores)
        folder.mkdir(mode | 0o100)
        for name in names:
            (folder / name).write_bytes(contents[name])
            (folder / name).chmod(mode)
            os.utime(folder / name, (cores, cores))
        remove(empty_cache)
        monkeypatch.setattr(layers, "usable_cores", lambda cores=cores: cores)
        layer = make_layer("test", read_tree(folder, "/opt/x"))
        digests.add(layer.blob.digest)
    assert len(digests) == 1
    assert layer.diff_id == "sha256:" + hashlib.sha256(plain(layer)).hexdigest()
    assert list(members(layer))[:3] == ["opt", "opt/x", "opt/x/a.txt"]


def test_the_cache_tells_every_difference_and_compresses_once():
    entries = [
        File(b"a"),
        File(b"b"),
        File(b"a", True),
        Link("a"),
        Link("b"),
        Folder(),
        Folder(0o1777),
    ]
    trees = [{name: entry} for name in "xy" for entry in entries]
    made = [make_layer("test", tree) for tree in trees]
    assert len({layer.blob.digest for layer in made}) == len(trees)
    written = made[0].blob.content.stat().st_mtime_ns
    assert make_layer("again", trees[0]).blob.content.stat().st_mtime_ns == written


def test_only_large_equal_files_become_hard_links():
    large = b"x" * 100_000
    tree = {
        "a": File(large),
        "b": File(large),
        "c": File(large, True),
        "d": File(b""),
        "e": File(b""),
    }
    found = members(make_layer("test", tree))
    assert {name: item.linkname for name, item in found.items() if item.islnk()} == {"b": "a"}
    assert [found[name].mode for name in "ac"] == [0o644, 0o755]


@pytest.mark.parametrize(
    ("transport", "name"),
    [("oci", "image"), ("oci-archive", "image.tar"), ("docker-archive", "image.tar")],
)
def test_an_export_is_read_as_oci_and_as_a_docker_archive(tmp_path, transport, name):
    export_image(small_image({"a": File(b"old")}), "localhost/demo:1", tmp_path / name, {})
    image = small_image({"a": File(b"new")})
    export_image(image, "localhost/demo:1", tmp_path / name, {})
    source = f"{transport}:{tmp_path / name}:localhost/demo:1"
    output_of("skopeo", "copy", source, f"dir:{tmp_path / 'copy'}")
    manifest = json.loads((tmp_path / "copy/manifest.json").read_text())
    assert manifest["config"]["digest"] == image.config.digest


def test_a_folder_of_the_users_is_not_replaced(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/index.json").write_text("{}")
    with pytest.raises(InputError, match="not an image"):
        export_image(small_image({}), "localhost/demo:1", tmp_path / "mine", {})
    assert (tmp_path / "mine/index.json").read_text() == "{}"
