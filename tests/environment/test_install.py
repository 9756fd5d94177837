import pytest

from archwright.core.machine import host_cpu
from archwright.environment import create as making
from archwright.environment.layout import Runtime, locked
from archwright.gpu.target import choose_target
from archwright.wheels.choose import WheelQuery, best_name
from support.gpus import plug_in
from support.loopback import forget_settings, serving
from support.wheels import make_wheel


@pytest.fixture
def machine(monkeypatch, locked_set):
    def has(capability, driver):
        plug_in(monkeypatch, "0, NVIDIA Test, {}.{}, {}, 9000".format(*capability, driver))

    return has


def name(local, cpu="aarch64", release="0.35.0"):
    return f"vllm-{release}+cu130.{local}-cp38-abi3-manylinux_2_28_{cpu}.whl"


def test_a_complete_build_of_the_highest_revision_is_preferred():
    wanted = WheelQuery(engine="0.35.0"), choose_target("gb10")
    best_first = ["sm121a.10", "sm121a.9", "sm121a.retarget.11", "sm121a.gptoss.12"]
    others = [name("sm120a.99"), name("sm121a.99", "x86_64"), name("sm121a.99", release="0.36.0")]
    names = [*map(name, best_first), *others, "notes.whl"]
    for at, local in enumerate(best_first):
        assert best_name(reversed(names[at:]), *wanted) == name(local)
    assert best_name(others, *wanted) is None
    assert best_name(names, WheelQuery(version="0.35.0+cu130.sm121a.9"), wanted[1]) == name(
        "sm121a.9"
    )


def test_a_familys_wheel_and_an_older_release_will_do_unless_another_is_named(monkeypatch):
    monkeypatch.setattr("archwright.recipe.catalog.releases", lambda: ["0.36.0", "0.35.0"])
    family, own, newer = name("sm120f.1"), name("sm121a.1"), name("sm120f.1", release="0.36.0")
    spark, any_release = choose_target("gb10"), WheelQuery()
    assert best_name([family, own], any_release, spark) == own
    assert best_name([family, own, newer], any_release, spark) == newer
    assert best_name([family, newer], WheelQuery(engine="vllm==0.35.0"), spark) == family
    assert best_name([family], any_release, choose_target(arch="12.1a")) is None


def test_a_suggested_build_keeps_the_release(archwright, machine, tmp_path):
    machine((12, 1), "580.95.05")
    refused = archwright("install", "--engine", "0.30.0", "--wheels", tmp_path)
    assert "--engine 0.30.0`" in refused.stderr
    assert "install vllm==0.30.0" in refused.stderr


def test_the_gpu_picks_the_wheel_and_a_second_run_changes_nothing(
    archwright, machine, wheel, locked_set, tmp_path
):
    machine((12, 1), "580.95.05")
    locked_set.wheel(wheel.parent, arch="9.0a")
    call = ("install", "--wheels", wheel.parent, "--venv", tmp_path / "env", "--json")
    first = archwright(*call).json
    assert (first["wheel"], first["new"], first["findings"]) == (wheel.name, True, [])
    assert archwright(*call).json["new"] is False

    locked_set.wheel(wheel.parent, revision=99)
    refused = archwright(*call)
    assert refused.status == 2
    assert f"holds another wheel, {wheel.name}" in refused.stderr


@pytest.mark.parametrize(
    ("capability", "driver", "cause"),
    [((9, 0), "580.95.05", "does not run on NVIDIA Test"), ((12, 1), "570.86", "cannot run CUDA")],
)
def test_a_machine_that_cannot_serve_is_told_before_anything_is_made(
    archwright, machine, wheel, tmp_path, capability, driver, cause
):
    machine(capability, driver)
    outcome = archwright("install", "--wheel", wheel, "--venv", tmp_path / "env")
    assert (outcome.status, cause in outcome.stderr) == (2, True)
    assert not (tmp_path / "env").exists()


def test_the_official_wheel_gets_its_releases_lock(archwright, official_wheel, tmp_path):
    venv = tmp_path / "env"
    made = archwright("install", "vllm==0.99.0", "--arch", "h100", "--venv", venv)
    assert made.status == 0, made.stderr
    recipe, lock = locked(Runtime(venv))
    assert (recipe.arch, lock) == ("9.0a", locked(official_wheel)[1])
    assert "vllm serve s3://m " in archwright("serve", "s3://m", "--venv", venv, "--dry-run").stdout

    other = tmp_path / official_wheel.name
    other.write_bytes(official_wheel.read_bytes() + b" ")
    assert "not an official wheel" in archwright("install", "--wheel", other).stderr


def test_a_folder_with_anything_in_it_is_left_alone(archwright, wheel, tmp_path):
    (tmp_path / "env").mkdir()
    (tmp_path / "env/pyvenv.cfg").write_text("mine")
    assert archwright("install", "--wheel", wheel, "--venv", tmp_path / "env").status == 2
    assert [path.read_text() for path in (tmp_path / "env").iterdir()] == ["mine"]


def test_an_interrupted_install_leaves_nothing(archwright, wheel, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(making, "write_startup", interrupt)
    assert archwright("install", "--wheel", wheel, "--venv", tmp_path / "a/env").status == 130
    assert list((tmp_path / "a").iterdir()) == []


def test_unusable_input(archwright, wheel, tmp_path):
    foreign = make_wheel(tmp_path, {"a.py": ""})
    for arguments, cause in [
        (("--wheel", foreign), "has no manifest"),
        (("--wheel", wheel, "--venv", tmp_path / "my env"), "holds ' '"),
        (("--wheel", wheel, "--arch", "9.0a"), "is for 12.1a"),
        (("--wheels", wheel.parent, "--arch", "9.0a"), "has no wheel of vllm"),
        (("--index", "http://[::1/simple", "--arch", "spark"), "--index is not a valid address"),
        (("--index", "http://127.0.0.1/\udcff", "--arch", "spark"), "not a valid address"),
        (("--index", "wheels", "--arch", "spark"), "not an http or https address"),
    ]:
        outcome = archwright("install", "--venv", tmp_path / "env", *arguments)
        assert (outcome.status, cause in outcome.stderr) == (2, True), outcome.stderr


def test_from_an_index(archwright, wheel, locked_set, tmp_path, monkeypatch):
    forget_settings(monkeypatch, tmp_path)
    monkeypatch.setenv("ARCHWRIGHT_DOWNLOADS", str(locked_set.downloads))
    yanked = locked_set.wheel(tmp_path, revision=99)
    with serving() as index:
        index.add(wheel.name, wheel.read_bytes())
        index.add(yanked.name, yanked.read_bytes(), attributes='data-yanked="bad"')
        index.bodies["/sm121a/simple/vllm/"] = index.bodies.pop("/simple/vllm/")
        call = ("install", "--arch", "gb10", "--cpu", host_cpu(), "--venv", tmp_path / "env")

        index.bodies[f"/files/{wheel.name}"] += b"!"
        assert "wrong hash" in archwright(*call, "--index", index.url).stderr
        assert not (tmp_path / "env").exists()

        page = index.bodies["/sm121a/simple/vllm/"]
        index.bodies["/sm121a/simple/vllm/"] = (
            b'<meta name="pypi:repository-version" content="2.0">'
        )
        assert "2.0" in archwright(*call, "--index", index.url, "--json").json["error"]

        index.bodies["/sm121a/simple/vllm/"] = page
        index.bodies[f"/files/{wheel.name}"] = wheel.read_bytes()
        index.faults[f"/files/{wheel.name}"] = ["cut"]
        for address in (index.url, f" {index.url}/sm121a/", f"{index.url}/sm121a/simple/"):
            assert archwright(*call, "--index", address, "--json").json["wheel"] == wheel.name
