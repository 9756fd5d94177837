"""Mirrors an environment, with a bundle for its engine and assemblers that lower."""

import os
import shutil
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from archwright.core.files import link_or_copy
from archwright.environment.layout import Runtime
from archwright.environment.probes.lowered import KERNELS_VARIABLE
from archwright.environment.probes.start import PACKAGE
from archwright.environment.probing import copy_probes
from archwright.gpu.target import Target
from archwright.lowering.assemblers import write_script
from archwright.lowering.bundle import PACKAGES
from archwright.lowering.probes.compilers import FILTER_VARIABLE
from archwright.lowering.shown_gpu import compile_shown_gpu

_HOOK = "_archwright"
_TRITON_PTXAS = "triton/backends/nvidia/bin/ptxas-blackwell"


def _link_all(source: Path, folder: Path, but: Collection[str]) -> None:
    folder.mkdir(parents=True)
    for entry in source.iterdir():
        if entry.name not in but:
            (folder / entry.name).symlink_to(entry)


def mirror(base: Runtime, prepared: Path, folder: Path) -> Runtime:
    """Make an environment in `folder` that has the prepared engine, and links to all else."""
    runtime, packages = Runtime(folder), prepared / PACKAGES
    _link_all(base.folder, folder, ("bin", "lib", base.cuda_home.name, base.warm.name))
    _link_all(base.bin, runtime.bin, ())
    _link_all(base.cuda_home, runtime.cuda_home, ("bin",))
    _link_all(base.cuda_home / "bin", runtime.cuda_home / "bin", ("nvcc", "ptxas", "fatbinary"))
    site = folder / base.site.relative_to(base.folder)
    own = {entry.name for entry in packages.iterdir()}
    records = {entry.name for name in own for entry in base.site.glob(f"{name}-*.dist-info")}
    _link_all(base.site, site, {*own, *records, _HOOK})
    # nvcc and the start-up hook find their surroundings from where they really are.
    shutil.copy(base.cuda_home / "bin/nvcc", runtime.cuda_home / "bin")
    shutil.copytree(base.site / _HOOK, site / _HOOK)
    shutil.copytree(
        packages,
        site,
        copy_function=lambda a, b: link_or_copy(Path(a), Path(b)),
        dirs_exist_ok=True,
    )
    return runtime


def lower_at_first_use(
    runtime: Runtime, base: Runtime, code: Path, kernels: Iterable[str]
) -> dict[str, str]:
    """Put lowering assemblers in a mirror of `base`, and return the variables that they need.

    `code` is the folder that probes start from, and `kernels` are those lowered so far.
    """
    names, own, real = runtime.folder / "kernels.txt", runtime.cuda_home, base.cuda_home
    names.write_text("".join(f"{name}\n" for name in kernels))
    write_script(own / "bin/ptxas", "ptxas", real / "bin/ptxas", names)
    write_script(own / "bin/fatbinary", "fatbinary", real / "bin/fatbinary", names)
    triton = write_script(own / "triton-ptxas", "ptxas", base.site / _TRITON_PTXAS, names)
    copy_probes(code, "lowering/probes")
    start = f"import {PACKAGE}.lowering.probes.compilers as each; each.install()"
    (runtime.site / "_archwright_lowering.pth").write_text(f"{code}\n{start}\n")
    return {
        "TRITON_PTXAS_BLACKWELL_PATH": str(triton),
        FILTER_VARIABLE: str(write_script(own / "lower", "filter", real / "bin/ptxas", names)),
        KERNELS_VARIABLE: str(names),
    }


def show_as(target: Target, runtime: Runtime, variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables to add so that the GPU is shown as `target`.

    LD_PRELOAD cannot hold a path with a space, so the library is found by its name.
    """
    library = compile_shown_gpu(target.hardware, runtime.folder / "lib", runtime.compiler / "gcc")
    search = filter(None, (str(library.parent), variables.get("LD_LIBRARY_PATH")))
    return {
        "LD_PRELOAD": library.name,
        "LD_LIBRARY_PATH": os.pathsep.join(search),
        "CUTE_DSL_ARCH": target.native_arch.sm,
    }
