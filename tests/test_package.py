import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from uv import find_uv_bin

ROOT = Path(__file__).parent.parent


@pytest.mark.toolchain
def test_installed_outside_the_checkout_it_builds_the_same_canary(tmp_path, canary_wheel):
    site = tmp_path / "site"
    install = [find_uv_bin(), "pip", "install", "-q", "--python", sys.executable, "--no-deps"]
    subprocess.run([*install, "--reinstall", "--target", site, ROOT], check=True)
    assert list(site.glob("archwright/data/patches/0.35.0/*.patch"))

    def installed(*arguments):
        """-S keeps an editable install out of the way."""
        command = [sys.executable, "-S", "-m", "archwright", *arguments]
        env = os.environ | {"PYTHONPATH": f"{site}:{sysconfig.get_path('purelib')}"}
        return subprocess.run(
            command, cwd=tmp_path, env=env, check=True, capture_output=True
        ).stdout

    assert os.fsencode(site / "archwright/data/recipes") in installed("recipes", "--json")
    assert b"identical" in installed("verify", canary_wheel("12.1a"))
