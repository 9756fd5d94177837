"""Starting and locking recipes, against the real indexes."""

import pytest

from archwright.builder.new_release import start_recipes
from archwright.core.errors import ArchwrightError, InputError
from archwright.recipe.catalog import CANARY, find_recipe, recipes_in
from archwright.recipe.locking import lock_runtime, make_lock
from archwright.source.patch_fitting import fit_patches
from archwright.source.patch_header import read_header
from archwright.source.prepare import unpack_sdist
from archwright.store import downloads
from archwright.toolchain.install import toolchain_key

pytestmark = pytest.mark.toolchain


def test_a_release_without_recipes_gets_what_fits_its_source_and_wheel(tmp_path):
    started = start_recipes("v0.33.0", tmp_path / "new")
    results = {trial.patch[:4]: trial for trial in started.patches}
    assert [results[key].result for key in ("0001", "0002", "0003", "0005")] == [
        *("applies", "dropped", "applies", "dropped")
    ]
    # On this release, Thor does select the kernel that the patch would remove.
    assert "indexer_topk.py does not have" in results["0005"].detail
    assert "needs work" not in {trial.result for trial in started.patches}

    file = recipes_in(started.folder)[0]
    recipe = file.recipe
    assert recipe.patches == tuple(each.patch for each in started.patches if each.holds)
    assert (started.based_on, recipe.engine, recipe.revision) == ("0.35.0", "0.33.0", 1)
    # B200's own patch is tried too, and no architecture keeps one that does not fit.
    assert results["0014"].result == "dropped"
    assert {(f.recipe.patches, f.recipe.revision) for f in recipes_in(started.folder)} == {
        (recipe.patches, 1)
    }
    # 0.35.0 has no QuTLASS.
    qutlass = recipe.externals["qutlass"]
    assert (qutlass.files, qutlass.variable) == (("vllm/_qutlass_C.abi3.so",), "QUTLASS_SRC_DIR")
    assert "vllm._qutlass_C" in recipe.project.extensions
    assert {path.name for path in started.folder.glob("[a-z]*")} == {"patches", "release.toml"}
    with pytest.raises(InputError, match="is not empty"):
        start_recipes("0.33.0", started.folder)


@pytest.mark.parametrize("engine", ["0.35.0", "0.36.0"])
def test_our_patches_say_what_they_are_and_their_premises_hold(tmp_path, engine):
    file = find_recipe("10.0a", engine)
    assert set(file.patches()) == {p for f in recipes_in(file.release_folder) for p in f.patches()}
    unpack_sdist(downloads.fetch(file.lock().sdist), tmp_path)
    trials = fit_patches(file.patches(), tmp_path)
    assert {(trial.result, trial.moved) for trial in trials} == {("applies", None)}
    assert "needed" not in {read_header(patch).kind for patch in file.patches()}


def test_new_requirements_keep_the_versions_that_still_fit():
    file = find_recipe("12.1a", CANARY)
    lock = file.lock()
    first = lock_runtime(file.recipe, ["six==1.16.0"], lock.target, prefer=lock.runtime)
    assert set(lock.runtime.wheels) < set(first.wheels)
    assert lock_runtime(file.recipe, ["six"], lock.target, prefer=first) == first


def test_a_recipe_that_asks_for_our_toolchain_gets_our_pins_of_it():
    file = find_recipe("12.0f", "0.35.0")
    ours, packages = file.lock(), file.recipe.packages
    nvcc = packages.model_copy(update={"assembler": "nvidia-cuda-nvcc==13.0.88"})
    changes = {"engine": "0.34.0", "cuda": f"{file.recipe.cuda}.0", "packages": nvcc}
    lock = make_lock(file.recipe.model_copy(update=changes))
    assert toolchain_key(lock, "x86_64") == toolchain_key(ours, "x86_64")
    assert (lock.sdist.version, lock.hosts["x86_64"].assembler.version) == ("0.34.0", "13.0.88")

    more = packages.model_copy(update={"build": (*packages.build, "tomli")})
    lock = make_lock(file.recipe.model_copy(update={"packages": more}))
    assert "tomli" in {pin.name for pin in lock.hosts["x86_64"].wheels}


def test_a_triton_that_does_not_fit_torch_cannot_be_locked():
    recipe = find_recipe("12.1a", CANARY).recipe.model_copy(update={"triton": "3.6.0"})
    with pytest.raises(ArchwrightError, match=r"(?s)cannot resolve.*triton"):
        make_lock(recipe)
