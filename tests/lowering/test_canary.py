"""From a real build for 12.1a to machine code for Hopper, with no GPU."""

import hashlib
import subprocess

import pytest

from archwright.binary import fatbin
from archwright.builder.pipeline import build_wheel
from archwright.builder.request import request_for
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.scheduler import Scheduler
from archwright.lowering import host_code
from archwright.lowering.bundle import make_bundle, read_bundle
from archwright.lowering.modules import BuiltWheel
from archwright.recipe.catalog import CANARY, find_recipe
from archwright.store import cache
from archwright.store.kept_ptx import find_ptx
from archwright.toolchain.install import ensure_toolchain
from lower_wheel import lower_wheel

pytestmark = [pytest.mark.toolchain, pytest.mark.xdist_group("lowering")]
LIBRARY = "archwright_canary/_C.abi3.so"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """An object that an earlier version cached has no PTX, so this one is compiled afresh."""
    folder = tmp_path_factory.mktemp("built")
    with cache.emptied("objects", "extensions", "results"):
        request = request_for(find_recipe("12.1a", CANARY))
        return BuiltWheel(build_wheel(request, folder, Scheduler()).wheel, folder)


def test_the_kept_ptx_assembles_to_the_wheels_machine_code(built, tmp_path):
    ptxas = ensure_toolchain(built.recipe, built.lock).cuda / "bin/ptxas"
    shipped = [module.machine_code() for module in built.modules(LIBRARY)]
    assert [b"kind::mxf4" in find_ptx(code) for code in shipped] == [False, True]
    for code in shipped:
        (tmp_path / "kept.ptx").write_bytes(find_ptx(code))
        subprocess.run([ptxas, "-arch=sm_121a", "-m64", "kept.ptx", "-o", "again"], cwd=tmp_path)
        assert (tmp_path / "again").read_bytes() == code


def test_every_module_is_lowered_and_assembled(built, capsys):
    assert lower_wheel(built.path, Scheduler()) == 0
    assert "2 of 2 modules; FP4 mma with block scales in 1" in capsys.readouterr().out


def test_a_module_without_ptx_fails_by_name(built, tmp_path, capsys):
    with cache.emptied("ptx"):
        assert lower_wheel(built.path, Scheduler()) == 1
        with pytest.raises(ArchwrightError, match="module 2: its PTX is not") as raised:
            make_bundle(built, built.path, tmp_path, Scheduler())
    assert f"FAILED: {LIBRARY}, module 2: its PTX is not" in capsys.readouterr().out
    assert ("archwright verify" in raised.value.fix, list(tmp_path.iterdir())) == (True, [])


def test_an_instruction_with_no_rule_fails_by_name(built):
    added = b"{ .reg .b16 h; cvt.rn.satfinite.e2m3x2.f32 h, 1.0, 2.0; }\nret;"
    made = built.lower(built.modules(LIBRARY), Scheduler(), lambda _, t: t.replace(b"ret;", added))
    assert [(bool(record.failure), code) for record, code in made] == [(True, b"")] * 2
    assert made[0][0].failure == "no rule lowers cvt.rn.satfinite.e2m3x2.f32"


def test_a_wheel_for_another_cpu_needs_host_code_for_this_one(built, monkeypatch):
    monkeypatch.setattr(host_code, "host_cpu", lambda: "aarch64")
    assert host_code.host_wheel(built) == built.path
    monkeypatch.setattr(host_code, "host_cpu", lambda: "x86_64")
    with pytest.raises(InputError, match="no build of the same source for x86_64") as raised:
        host_code.host_wheel(built)
    assert "build --arch 12.0f --cpu x86_64" in raised.value.fix


def test_a_bundle_holds_the_wheels_files_and_only_lowered_kernels(built, tmp_path):
    bundle = make_bundle(built, built.path, tmp_path, Scheduler())
    assert (read_bundle(tmp_path), bundle.host_code) == (bundle, built.path.name)
    assert (tmp_path / "packages/archwright_canary/__init__.py").is_file()
    modules = fatbin.read_modules(library := tmp_path / "packages" / LIBRARY)
    assert [[image.arch.sm for image in each.images] for each in modules] == [["sm_90a"]] * 2
    shipped = [module.machine_code() for module in built.modules(LIBRARY)]
    hashes = [[hashlib.sha256(x).hexdigest() for x in (code, find_ptx(code))] for code in shipped]
    assert [[record.machine_code, record.ptx] for record in bundle.modules] == hashes
    library.write_text("another")
    with pytest.raises(InputError, match="are missing or have changed"):
        read_bundle(tmp_path)
