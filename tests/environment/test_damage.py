"""An edit stays in its own environment, and damage is repaired before it spreads."""

import shutil

import pytest

from archwright.environment.create import make_runtime
from archwright.environment.install import install
from archwright.environment.warm_archive import write_warm
from archwright.recipe.manifest import require_manifest
from archwright.store import cache
from archwright.store.index import Platform
from archwright.toolchain.wheels import install_wheels
from support.wheels import make_wheel

TEMPLATE = "system/lib/*/venv/scripts/common/activate"


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]


def zero(path):
    path.write_bytes(bytes(path.stat().st_size))


@pytest.fixture
def again(archwright, wheel, tmp_path):
    def run():
        result = archwright("install", "--wheel", wheel, "--venv", tmp_path / "env", "--json").json
        assert result["new"] is False
        return {each["code"]: each["message"] for each in result["findings"][1:]}

    return run


def test_an_environment_shares_nothing_and_gets_back_only_what_it_lost(runtime, again, tmp_path):
    assert {path.stat().st_nlink for path in files_in(runtime.folder)} == {1}
    assert again() == {}
    before = {path: path.read_bytes() for path in files_in(runtime.folder)}
    site, stub = runtime.site, runtime.driver_stubs / "libcuda.so"

    for folder in [*site.glob("torch*"), *site.glob("vllm*")]:
        shutil.rmtree(folder)
    zero(next(runtime.folder.glob(TEMPLATE)))
    stub.write_bytes(before[stub][:100])
    runtime.python.unlink()
    assert list(again()) == ["restored-files"]
    assert {path: path.read_bytes() for path in files_in(runtime.folder)} == before
    assert runtime.python.is_file()

    (site / "torch/__init__.py").write_text("edited = True")
    (site / "flashinfer_python-1.0.dist-info").rename(site / "flashinfer_python-2.0.dist-info")
    (site / "flashinfer/jit/sampling.py").unlink()
    shutil.rmtree(site / "vllm")
    (tmp_path / "checkout").mkdir()
    (site / "vllm").symlink_to(tmp_path / "checkout")
    said = again()
    assert list(said) == ["changed-files", "changed-packages"]
    assert "torch/__init__.py" in said["changed-files"]
    assert "flashinfer_python 2.0" in said["changed-packages"]
    assert (site / "torch/__init__.py").read_text() == "edited = True"
    assert files_in(site / "flashinfer") == files_in(tmp_path / "checkout") == []


def test_edits_in_a_linked_environment_of_an_older_version_stay_there(wheel, again, tmp_path):
    old = make_runtime(wheel, tmp_path / "env")
    edited = [old.site / "torch/__init__.py", next(old.folder.glob(TEMPLATE))]
    pristine = [path.read_text() for path in edited]
    for path in edited:
        assert path.stat().st_nlink > 1
        path.write_text(path.read_text().swapcase())
    (old.site / "clash.py").unlink()

    new = install(wheel, tmp_path / "new").runtime
    assert [(new.folder / path.relative_to(old.folder)).read_text() for path in edited] == pristine

    assert list(again()) == ["restored-files", "changed-files"]
    assert [path.read_text().swapcase() for path in edited] == pristine
    assert {path.stat().st_nlink for path in files_in(old.folder)} == {1}


@pytest.mark.parametrize(
    ("pattern", "harm"),
    [
        ("*", zero),
        ("a.py", lambda path: path.unlink()),
        ("tool", lambda path: path.chmod(0o644)),
        ("script", zero),
        ("RECORD", lambda path: path.write_text("")),
        ("METADATA", zero),
        ("entry_points.txt", lambda path: path.write_text("")),
        ("*.rev", zero),
    ],
)
def test_damage_to_unpacked_wheels_is_repaired(empty_cache, tmp_path, pattern, harm):
    members = {
        "a.py": "a = 1",
        "my_demo-1.0.data/scripts/script": "#!python\nprint()\n",
        "my_demo-1.0.data/scripts/tool": "#!/bin/sh\n",
        "my_demo-1.0.data/headers/a.h": "int a;",
        "my_demo-1.0.dist-info/entry_points.txt": "[console_scripts]\ndemo = a:b\n",
    }
    wheel = make_wheel(tmp_path, members, name="my_demo", version="1.0", tag="py3-none-any")

    def installed(name):
        site = tmp_path / name
        install_wheels([wheel], site, Platform("x86_64"))
        return {p.relative_to(site): (p.read_bytes(), p.stat().st_mode) for p in files_in(site)}

    first = installed("first")
    harmed = [path for path in files_in(cache.area("unpacked")) if path.match(pattern)]
    assert harmed
    for path in harmed:
        harm(path)
    assert installed("second") == first
    assert (tmp_path / "second/a.py").stat().st_nlink > 1


def test_a_file_that_two_wheels_share_is_repaired_in_a_cache_without_its_tag(empty_cache, tmp_path):
    one, two = (
        make_wheel(tmp_path, {f"{name}.py": "a = 1"}, name=name, version="1", tag="py3-none-any")
        for name in ("one", "two")
    )
    install_wheels([one, two], tmp_path / "first", Platform("x86_64"))
    for name in ("one.py", "two.py"):
        zero(tmp_path / "first" / name)
    (cache.area("unpacked") / "CACHEDIR.TAG").unlink()
    for wheel, name in ((two, "two.py"), (one, "one.py")):
        install_wheels([wheel], tmp_path / "second", Platform("x86_64"))
        assert (tmp_path / "second" / name).read_text() == "a = 1"


def test_warm_writes_over_nothing_but_an_earlier_archive(archwright, wheel, tmp_path):
    out = tmp_path / "backup.tar.zst"
    for _ in range(2):
        write_warm(out, require_manifest(wheel), {}, (), None)
    out.write_text("mine")
    outcome = archwright("warm", "--wheel", wheel, "--no-gpu", "--out", out)
    assert (outcome.status, "left alone" in outcome.stderr, out.read_text()) == (2, True, "mine")
