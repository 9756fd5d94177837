"""Lowers the CuTe DSL's kernels, and fits FlashInfer to a GPU that is shown as another."""

import os
import re
import subprocess
import tempfile
from functools import cache
from glob import escape, glob
from pathlib import Path
from typing import Any

from ...environment.hook.imports import after_import, wrap

FILTER_VARIABLE = "ARCHWRIGHT_LOWER"
"""Names a program that reads PTX, and writes lowered machine code."""
_MOST_MULTIPROCESSORS = 144
_FATBIN = b"\x50\xed\x55\xba"


@cache
def install() -> None:
    """Run only once, though Python reads a virtual environment's .pth files twice."""
    after_import("cutlass.base_dsl.compiler", _lower_cute)
    after_import("flashinfer.jit.core", _ignore_prebuilt)
    after_import("flashinfer.utils", _make_room_for_every_multiprocessor)


def _make_room_for_every_multiprocessor(utils: Any) -> None:
    """The recurrent kernels keep tensor maps for each %smid, which goes past the shown count."""

    @wrap(utils, "_get_cache_buf")
    def _(original: Any, name: str, num_bytes: int, *rest: Any, **options: Any) -> Any:
        if name.endswith("tensormaps"):
            num_bytes *= _MOST_MULTIPROCESSORS
        return original(name, num_bytes, *rest, **options)


def _ignore_prebuilt(core: Any) -> None:
    """A module that was compiled ahead holds machine code for 12.x, and no PTX."""
    core.JitSpecNvcc.is_aot = False


def _lower_cute(compiler: Any) -> None:
    @wrap(compiler.Compiler, "compile")
    def _(original: Any, self: Any, module: Any, pipeline: str, *rest: Any, **options: Any) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            if "dump-ptx-path" not in pipeline:
                start = "cute-to-nvvm{"
                pipeline = pipeline.replace(start, f"{start}dump-ptx-path='{folder}/kernel' ")
            module = original(self, module, pipeline, *rest, **options)
            stems = re.findall(r"dump-ptx-path='(.*?)'", pipeline)
            files = (file for stem in stems for file in glob(f"{escape(stem)}.*.ptx"))  # noqa: PTH207
            texts = [Path(file).read_bytes() for file in files]
        _replace_machine_code(compiler.ir, module, texts)
        return module


def _replace_machine_code(ir: Any, module: Any, texts: list[bytes]) -> None:
    """The compiled host code holds the machine code as a constant string."""
    every = (each.attributes for each in module.body.operations if "value" in each.attributes)
    found = [each for each in every if getattr(each["value"], "value_bytes", b"")[:4] == _FATBIN]
    if len(found) != len(texts) or len(texts) > 1:
        raise RuntimeError(f"the CuTe DSL gave {len(texts)} PTX files for {len(found)} modules")
    for attributes, ptx in zip(found, texts, strict=True):
        done = subprocess.run([os.environ[FILTER_VARIABLE]], input=ptx, capture_output=True)
        if done.returncode:
            raise RuntimeError(done.stderr.decode())
        with module.context:
            attributes["value"] = ir.StringAttr.get(done.stdout)
            kind = ir.Type.parse(f"!llvm.array<{len(done.stdout)} x i8>")
            attributes["global_type"] = ir.TypeAttr.get(kind)
