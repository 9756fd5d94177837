"""Builds of the GB10 wheel that the caches answer wholly or in part."""

import shutil
import sys
import sysconfig
import uuid
from pathlib import Path

from builds.compile_time import RECORDS, attention_seconds, ratio
from builds.measuring import CHECKOUT, ENGINE, Figure, Run, archwright, scratch
from builds.survey import our_costs, survey, total

FIRST_LINES = {
    "vllm/logger.py": ("#", "# SPDX-License-Identifier: Apache-2.0"),
    "csrc/cuda_utils_kernels.cu": ("//", '#include "cuda_utils.h"'),
}


def checkout(folder: Path) -> Path:
    for name in ("src", "cmake", "patches", "recipes"):
        shutil.copytree(CHECKOUT / name, folder / name, ignore=shutil.ignore_patterns("*.pyc"))
    return folder


def build(copy: Path, *options: str | Path) -> Run:
    """With the archwright of a copied checkout: -S keeps an editable install out of the way."""
    return archwright(
        *("build", *ENGINE, "--out", copy / "wheels", *options),
        python=(sys.executable, "-S"),
        PYTHONPATH=f"{copy / 'src'}:{sysconfig.get_path('purelib')}",
    )


def new_patch(folder: Path, name: str) -> Path:
    """Adds a comment that no cache has seen."""
    comment, line = FIRST_LINES[name]
    patch = folder / f"{Path(name).stem}.patch"
    hunk = f"@@ -1 +1,2 @@\n+{comment} {uuid.uuid4()}\n {line}\n"
    patch.write_text(f"--- a/{name}\n+++ b/{name}\n{hunk}")
    return patch


def within(name: str, run: Run, seconds: float) -> Figure:
    value = f"{run}, {run.result['jobs']} jobs"
    return Figure(name, value, f"at most {seconds:.0f} s", run.seconds <= seconds)


def rebuilds() -> list[Figure]:
    """Four rebuilds of the GB10 wheel, which is built first if the cache lacks it."""
    with scratch() as folder:
        here = checkout(folder / "here")
        elsewhere = shutil.copytree(here, folder / "elsewhere")
        first, same = build(here), build(here)
        python, cuda = (build(here, "--patch", new_patch(folder, name)) for name in FIRST_LINES)
        fresh = build(elsewhere)
    cold = total(survey().ours, our_costs()) + attention_seconds(whole=False)
    equal = first.result["sha256"] == fresh.result["sha256"]
    return [
        Figure("the build before them", f"{first}, {first.result['jobs']} jobs"),
        within("nothing changed", same, 5),
        within("a Python-only patch", python, 60),
        within("one .cu file changed", cuda, cuda.result["cpu_seconds"] + 90),
        Figure("a fresh checkout, warm cache", f"{fresh}, {fresh.result['jobs']} jobs"),
        ratio("  its CPU time / cold", fresh.cpu_seconds / cold, 0.05, f"this run, {RECORDS}"),
        Figure("  its SHA-256", fresh.result["sha256"][:16], "the same", equal),
    ]
