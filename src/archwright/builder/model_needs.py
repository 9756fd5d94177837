"""Lets --models name any model, by rehearsing it to learn which kernels it launches."""

from collections.abc import Sequence
from pathlib import Path

from archwright.check.audit.kernels import for_release
from archwright.core import progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.text import listed
from archwright.engine.request import read_request
from archwright.gpu.catalog import gpu_with
from archwright.gpu.facts import facts
from archwright.gpu.target import choose_target
from archwright.recipe.loading import RecipeFile
from archwright.rehearse.find_engine import find_engine
from archwright.rehearse.served import Effort, rehearse_request
from archwright.source.kernel_needs import kernels_by_file, needs_of
from archwright.source.kernel_selection import Needs, model_table, typed_names
from archwright.store import downloads
from archwright.wheels.choose import WheelQuery


def rehearse_models(file: RecipeFile, names: Sequence[str]) -> dict[str, Needs]:
    """The needs of each of `names` that is a folder or a name on Hugging Face, as it was typed."""
    if not (models := [name for name in typed_names(names) if "/" in name]):
        return {}
    table, recipe, sdist = model_table(file.release_folder), file.recipe, file.lock().sdist
    if not sdist:
        raise InputError(f"{recipe.package} has no models to rehearse")
    # The official wheel has every kernel, and the newest driver accepts its PTX.
    newest = str(facts().drivers[-1].branch)
    target = choose_target(gpu_with(recipe.target.capability).id, driver=newest)
    found = {name: read_request([name]) for name in models}
    engine = find_engine(target, WheelQuery(f"{recipe.package}=={recipe.engine}"))
    defined, needs = kernels_by_file(downloads.fetch(sdist)), {}
    for name, request in found.items():
        result = rehearse_request(request, engine, target, Effort(tries=0)).first
        if not result.ok:
            raise ArchwrightError(
                f"cannot learn which kernels {name} needs, since its rehearsal on the official "
                f"wheel ended with `{result.verdict}`: {result.error}",
                fix="Leave out --models, which keeps every kernel.",
                log=Path(result.log),
            )
        launched = ((kernel.library, kernel.symbol) for kernel in result.kernels)
        needs[name] = own = needs_of(launched, table, defined, for_release(recipe.engine))
        parts = [
            *own.groups,
            *(f"Marlin {types}" for types in dict.fromkeys((*own.marlin, *own.marlin_moe))),
            *(f"FlashAttention {head}" for head in own.attention),
        ]
        progress.note(f"{name} needs {listed(parts) or 'only the general kernels'}")
    return needs
