from archwright.core.scheduler import Scheduler
from archwright.lowering import modules
from archwright.recipe.catalog import find_recipe
from archwright.recipe.manifest import Binary, Manifest
from archwright.retarget import retarget_library
from archwright.store import cache
from support.cuda import Kernels, cuda_library
from support.retargeting import FOREIGN, PTX_ONLY, local_assembler
from support.wheels import make_wheel


def test_pruned_ptx_is_not_mistaken_for_code_that_came_without_any(tmp_path, monkeypatch):
    file = find_recipe("12.1a")
    official = cuda_library(tmp_path / "reused.so", FOREIGN, PTX_ONLY, Kernels("sm_121a"))
    monkeypatch.setattr(modules, "official_files", lambda _: tmp_path)
    native = tmp_path / "native.so"
    retarget_library(official, native, file.recipe.target, local_assembler(), Scheduler())
    manifest = Manifest(
        made_by="build",
        package="demo",
        version="1.0",
        arch="12.1a",
        cpu="aarch64",
        host="x86_64",
        recipe=file.recipe,
        lock=file.lock(),
        binaries={official.name: Binary(origin="retargeted", sha256="0" * 64)},
    )
    members = {official.name: native, "demo-1.0.dist-info/archwright.json": manifest.to_bytes()}
    wheel = modules.BuiltWheel(make_wheel(tmp_path, members), tmp_path / "unpacked")
    with cache.emptied("ptx"):
        excused = {m.number: wheel.came_without_ptx(m) for m in wheel.modules(official.name)}
    assert excused == {2: False, 3: True}
