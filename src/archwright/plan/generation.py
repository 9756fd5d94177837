"""Finds the kernels that a project builds for the first GPU of a generation, but not for ours."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from archwright.core.files import remove
from archwright.core.findings import Finding
from archwright.core.text import listed
from archwright.gpu.arch import Arch
from archwright.plan.configure import Workspace, run_cmake
from archwright.plan.unit import Unit


def check_generation(
    configured: Workspace, defines: Mapping[str, str] | None = None
) -> list[Finding]:
    """Configure the project again for that first GPU, and compare what CMake compiles.

    CMake may generate other sources for it, so the workspace is of no use afterwards.
    """
    gpu = configured.recipe.target
    if not gpu.minor:
        return []
    first = Arch(gpu.major, 0, gpu.suffix)
    recipe = configured.recipe.model_copy(update={"arch": str(first)})
    remove(configured.build)
    theirs = run_cmake(replace(configured, recipe=recipe), defines).units
    return list(missing_families(gpu, configured.units, first, theirs))


def missing_families(
    gpu: Arch, ours: Iterable[Unit], first: Arch, theirs: Iterable[Unit]
) -> Iterator[Finding]:
    lacking = {unit.name for unit in theirs if unit.is_cuda} - {unit.name for unit in ours}
    if lacking:
        yield Finding(
            "family-missing",
            "warning",
            f"{listed(sorted(lacking), 3)} would be compiled for {first}, but not for {gpu} of the "
            "same generation. A model that needs those kernels gets others, or fails to start.",
            f"Rehearse your model on the wheel. To get them, patch {gpu} into their gate.",
        )
