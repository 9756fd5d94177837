"""Says which files of a FlashInfer module can wait, and which of them define a given function.

A rule only saves time. If it finds the wrong files, or none, the whole module is compiled.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from .part_templates import Sources, classes_for, launchers_for

Finder = Callable[[Sequence[str], Sequence[Path]], Sources]
"""Is given the demangled functions that were called, and the files that wait."""


def _for_each(find: Callable[[str, Sequence[Path]], Sources]) -> Finder:
    return lambda functions, files: {
        file: text for function in functions for file, text in find(function, files).items()
    }


def _attention(function: str, files: Sequence[Path]) -> Sources:
    """There is a file for each layout of the cache and each kind of mask."""
    found = re.search(r"With(Paged|Ragged)KVCacheDispatched<.*MaskMode\)(\d)", function)
    wanted = found and rf"batch_prefill_{found[1].lower()}_kernel_mask_{found[2]}\.cu"
    return {file: None for file in files if wanted and re.fullmatch(wanted, file.name)}


def _by_definition(function: str, files: Sequence[Path]) -> Sources:
    name = function.partition("(")[0].rpartition("::")[2]
    definition = re.compile(rf"^\w[^\n(]* {re.escape(name)}\(", re.MULTILINE)
    return {file: None for file in files if definition.search(file.read_text())}


def _by_instantiation(function: str, files: Sequence[Path]) -> Sources:
    """For a template, the files that name it with these very arguments."""
    if not (found := re.match(r"[^(<]*?(\w+<[^(]*>)\(", function)):
        return _by_definition(function, files)
    wanted = found[1].replace(" ", "")
    return {file: None for file in files if wanted in "".join(file.read_text().split())}


def _by_output_type(function: str, files: Sequence[Path]) -> Sources:
    """The size of the workspace is asked of every tile, so all of one type come together."""
    found = re.search(r"KernelLauncher\w*<(?:__(?=half))?(\w+),", function)
    return {file: None for file in files if found and f"_{found[1]}_" in file.name}


def _experts(functions: Sequence[str], files: Sequence[Path]) -> Sources:
    return classes_for(functions, files) | _for_each(launchers_for)(functions, files)


@dataclass(frozen=True)
class PartRule:
    module: str
    """A pattern for the module's name."""
    waiting: str
    """A pattern for the names of the files that are compiled only when one is called."""
    find: Finder


RULES = (
    PartRule(
        r"batch_prefill_.*",
        r"batch_prefill_(paged|ragged)_kernel_mask_\d\.cu",
        _for_each(_attention),
    ),
    PartRule(r"sparse_mla_sm120", r".*_dispatch\.cu", _for_each(_by_definition)),
    PartRule(r"gemm_sm120", r"group_gemm_.*|gemm_groupwise_e[45].*", _for_each(_by_instantiation)),
    PartRule(r"fp4_gemm_cutlass_sm120", r".*(_\d+){3}\.cu", _for_each(_by_output_type)),
    PartRule(
        r"fused_moe_120",
        r"moe_gemm_kernels_.*|cutlass_fused_moe_instantiation\.cu|.*\.generated\.cu",
        _experts,
    ),
)
