"""Real pip and real uv, against an index on loopback."""

import os
import shutil
import subprocess
import sys
from urllib.parse import quote

import pytest
from uv import find_uv_bin

from archwright.publish.index.update import update_index
from support.publishing import released_wheel, serving
from support.wheels import make_wheel

pytestmark = pytest.mark.usefixtures("empty_cache")

INSTALLERS = {
    "pip": [sys.executable, "-m", "pip", "--isolated", "install", "--disable-pip-version-check"],
    "uv": [find_uv_bin(), "pip", "install", "--no-config", "--python", sys.executable],
}


@pytest.fixture(params=INSTALLERS)
def install(request, tmp_path):
    def call(address, *arguments):
        shutil.rmtree(tmp_path / "target", ignore_errors=True)
        places = ["--index-url", f"{address}/sm121a/simple/", "--find-links", tmp_path / "others"]
        return subprocess.run(
            [
                *INSTALLERS[request.param],
                *("--no-cache-dir", "--target", tmp_path / "target", *places, *arguments),
            ],
            env={"PATH": os.environ["PATH"], "PIP_CONFIG_FILE": os.devnull},
            capture_output=True,
            text=True,
        )

    return call


def revision(tmp_path):
    return int((tmp_path / "target/demo/__init__.py").read_text().split()[-1])


def test_a_yanked_wheel_is_installed_only_by_its_version(install, kernels, dependency, tmp_path):
    wheels = [released_wheel(tmp_path, kernels, revision=n, needs=[dependency]) for n in (1, 2)]
    update_index(tmp_path / "site", wheels, yank=[wheels[1].name], reason="wrong output")
    with serving(tmp_path / "site") as (address, asked):
        assert install(address, "demo").returncode == 0
        assert revision(tmp_path) == 1
        assert f"/sm121a/files/{quote(wheels[0].name)}.metadata" in asked
        assert "wrong output" in install(address, "demo==0.35.0+cu130.sm121a.2").stderr
        assert revision(tmp_path) == 2


def test_the_run_time_set_installs_only_the_locked_bytes(install, kernels, dependency, tmp_path):
    wheel = released_wheel(tmp_path, kernels, needs=[dependency])
    make_wheel(dependency.parent, {"newer.py": ""}, name="leaf", version="2.0", tag="py3-none-any")
    assets = tmp_path / "assets"
    assets.mkdir()
    with serving(tmp_path / "site") as (address, _), serving(assets) as (elsewhere, _):
        for path in update_index(tmp_path / "site", [wheel], base_url=elsewhere).uploads:
            shutil.copy(path, assets)
        assert not list(tmp_path.glob("site/**/*.whl"))
        locked = f"{address}/sm121a/files/{quote(wheel.name)}.requirements.txt"
        done = install(address, "--require-hashes", "-r", locked)
        assert done.returncode == 0, done.stderr
        assert (tmp_path / "target/leaf.py").exists()
        assert revision(tmp_path) == 1
        make_wheel(dependency.parent, {"leaf.py": "swapped"}, name="leaf", tag="py3-none-any")
        done = install(address, "--require-hashes", "-r", locked)
        assert done.returncode != 0
        assert "hash" in done.stderr.lower()
