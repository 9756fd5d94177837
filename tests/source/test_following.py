import pytest

from archwright.recipe.patch import patch_from
from archwright.source.custom.patches import apply_patches
from archwright.source.following import follow_code
from archwright.source.patch_fitting import fit_beneath, fit_patches
from archwright.source.patching import apply_patch, write_files

FIX = patch_from(
    "fix.patch",
    """Refuse new GPUs.

Kind: fix

--- a/pkg/scaled_mm/fast.py
+++ b/pkg/scaled_mm/fast.py
@@ -4,5 +4,7 @@ class FastInt8ScaledLinearKernel(Kernel):
     @classmethod
     def fits(cls, c: Int8ScaledLayerConfig):
+        if platform.is_new(Int8ScaledLayerConfig):
+            return False
         return True

     def load(self):
""",
)


def kernel(name, config="Int8LayerConfig", imports="platform", then="load"):
    return (
        f"from base import Kernel, {config}, {imports}\nclass {name}(Kernel):\n    size = 1\n"
        f"    @classmethod\n    def fits(cls, c: {config}):\n        return True\n\n"
        f"    def {then}(self):\n        pass\n"
    )


OTHERS = {
    "pkg/int8/slow.py": kernel("SlowInt8LinearKernel"),
    "pkg/fp8/fast.py": kernel("FastFp8LinearKernel", "Fp8LayerConfig"),
}


def fitted(folder, files, patch=FIX):
    write_files(OTHERS | files, folder)
    (trial,) = fit_patches([patch], folder)
    assert all((folder / name).read_text() == text for name, text in OTHERS.items())
    return trial


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("pkg/int8/fast.py", kernel("FastInt8ScaledLinearKernel", "Int8ScaledLayerConfig")),
        ("pkg/int8/quick.py", kernel("FastInt8LinearKernel", then="key")),
        ("pkg/scaled_mm/fast.py", kernel("FastInt8LinearKernel")),
    ],
    ids=["moved", "moved and renamed", "renamed"],
)
def test_a_fix_follows_its_code_and_no_lookalike(tmp_path, file, text):
    trial = fitted(tmp_path, {file: text})
    config = text.split(", ")[1]
    added = f"        if platform.is_new({config}):\n            return False\n"
    assert (trial.result, file in trial.detail) == ("applies", True)
    assert (tmp_path / file).read_text() == text.replace("        return", added + "        return")


def test_the_rewritten_patch_applies_exactly_and_can_be_followed_again(tmp_path):
    text = kernel("FastInt8LinearKernel")
    moved = fitted(tmp_path / "a", {"pkg/int8/fast.py": text}).moved
    assert moved.text.startswith("Refuse new GPUs.\n\nKind: fix\n")
    write_files({"pkg/int8/fast.py": text}, tmp_path / "b")
    apply_patch(moved, tmp_path / "b")
    assert fitted(tmp_path / "c", {"pkg/third.py": text}, moved).result == "applies"
    results = ("a/pkg/int8/fast.py", "b/pkg/int8/fast.py", "c/pkg/third.py")
    assert len({text, *((tmp_path / name).read_text() for name in results)}) == 2


@pytest.mark.parametrize(
    "files",
    [
        {},
        dict.fromkeys(["pkg/a.py", "pkg/b.py"], kernel("FastInt8LinearKernel")),
        {"pkg/a.py": kernel("FastInt8LinearKernel", imports="other")},
        {"pkg/a.py": kernel("FastInt8LinearKernel").replace("True", "c.fits")},
    ],
    ids=["gone", "twice", "import gone", "rewritten"],
)
def test_a_fix_without_one_certain_place_drops_out(tmp_path, files):
    trial = fitted(tmp_path, files)
    assert (trial.result, "A rehearsal says" in trial.detail) == ("dropped", True)
    assert all((tmp_path / name).read_text() == text for name, text in files.items())


def test_only_python_is_followed(tmp_path):
    write_files({"pkg/a.py": kernel("FastInt8LinearKernel")}, tmp_path)
    assert follow_code(patch_from("p", FIX.text.replace("fast.py", "fast.cu")), tmp_path) is None


def test_a_moved_fix_gives_way_to_the_users_patch(tmp_path):
    text = kernel("FastInt8LinearKernel")
    write_files({"pkg/quick.py": text}, tmp_path)
    mine = patch_from(
        "mine.patch",
        "--- a/pkg/quick.py\n+++ b/pkg/quick.py\n@@ -5,2 +5,2 @@\n"
        "     def fits(cls, c: Int8LayerConfig):\n-        return True\n+        return None\n",
    )
    trials, _ = fit_beneath([FIX], [mine], tmp_path, apply_patches)
    assert trials[0].result == "dropped"
    assert (tmp_path / "pkg/quick.py").read_text() == text.replace("True", "None")
