import os
import tempfile
from pathlib import Path

import pytest

from archwright.core.errors import InputError
from archwright.serve.caches import prepare_caches, require_weights_cache

VARIABLES = ("FLASHINFER_WORKSPACE_BASE", "TRITON_CACHE_DIR", "VLLM_CACHE_ROOT", "VLLM_CONFIG_ROOT")


@pytest.fixture
def deny(tmp_path, monkeypatch):
    """Call it with a folder that this user, even root, may then not write to."""
    denied, access = [], os.access
    for name in (*VARIABLES, "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "ARCHWRIGHT_CACHE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(
        os,
        "access",
        lambda path, mode: not (mode & os.W_OK and path in denied) and access(path, mode),
    )

    def add(name):
        (folder := tmp_path / "home" / name).mkdir(parents=True, exist_ok=True)
        denied.append(folder)
        return folder

    return add


def test_caches_that_a_container_left_are_named_with_the_cure(deny, tmp_path, monkeypatch):
    kernels = [deny(".cache/flashinfer"), deny(".cache/vllm/torch_compile_cache/a")]
    locks = deny(".cache/huggingface/hub/.locks")
    monkeypatch.setattr(os, "getuid", lambda: 12345)
    with pytest.raises(InputError, match="another user owns") as raised:
        prepare_caches()
    assert raised.value.fix.endswith(f"chown -R 12345:{os.getgid()} {kernels[0]} {kernels[1]}`.")
    with pytest.raises(InputError, match=f"another user owns {locks}"):
        require_weights_cache(locks.parent, {"a/b"})


def test_a_read_only_home_moves_the_caches_but_not_the_weights(deny, tmp_path):
    home = deny("")
    moved = prepare_caches()
    assert set(moved) == {*VARIABLES, "ARCHWRIGHT_CACHE"}
    (spare,) = {Path(folder).parent for folder in moved.values()}
    assert (spare.parent, spare.stat().st_mode & 0o777) == (tmp_path, 0o700)
    with pytest.raises(InputError, match="the weights go to"):
        require_weights_cache(home / ".cache/huggingface/hub", {"a/b"})
    spare.chmod(0o777)
    with pytest.raises(InputError, match="is not private"):
        prepare_caches()


def test_a_usable_home_is_left_alone(deny):
    deny("elsewhere")
    assert prepare_caches() == {}
