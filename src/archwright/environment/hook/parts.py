"""Compiles each of FlashInfer's large modules only as far as a model calls into it.

Such a module has a file for every type and mask. It is linked without them, with a stub for each
function that they define. The first call of a stub compiles the function's file, with FlashInfer's
own flags, links the module again, and goes on in that copy. The next start links the file in.
"""

import ctypes
import dataclasses
import json
import os
import re
import shutil
import struct
import tempfile
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .imports import wrap
from .part_rules import RULES, PartRule
from .part_stubs import EXPORTS, stub_source

WHOLE_VARIABLE = "ARCHWRIGHT_WHOLE_MODULES"
"""With the value 1, FlashInfer compiles as it does by itself."""

_OWN_NAMES = re.compile(r"_Z(\d+Cutlass|.*(10flashinfer|12tensorrt_llm))")
_EXPORTED, _REGISTERS = "TVM_FFI_DLL_EXPORT", "TVM_FFI_STATIC_INIT"
_EVERYTHING = "*"
_Compile = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)
_loaded: list["PartialModule"] = []
"""Keeps the callbacks alive."""


def compile_in_parts(core: Any) -> None:
    """Change `flashinfer.jit.core`, unless another copy of this file has."""
    spec_class = getattr(core, "JitSpecNvcc", None)
    if not spec_class or hasattr(spec_class, "builds_in_parts"):
        return
    build = spec_class.build
    spec_class.builds_in_parts = True

    @wrap(spec_class, "build")
    def _build(original: Any, spec: Any, verbose: Any = None, need_lock: bool = False) -> None:
        if need_lock:
            with core.FileLock(spec.lock_path, thread_local=False):
                spec.build(verbose)
        elif os.environ.get(WHOLE_VARIABLE) == "1" or not _rule_for(spec):
            original(spec, verbose)
        else:
            PartialModule(spec, core, build).link()

    @wrap(spec_class, "load")
    def _load(original: Any, spec: Any, so_path: Path | None = None) -> Any:
        module = original(spec, so_path)
        if any(re.fullmatch(rule.module, spec.name) for rule in RULES):
            library = ctypes.CDLL(str(so_path or spec.jit_library_path), os.RTLD_LAZY)
            if hasattr(library, "archwright_compile"):
                _loaded.append(partial := PartialModule(spec, core, build))
                partial.adopt(library)
        return module


def _rule_for(spec: Any) -> PartRule | None:
    rule = next((rule for rule in RULES if re.fullmatch(rule.module, spec.name)), None)
    if not (rule and any(re.fullmatch(rule.waiting, source.name) for source in spec.sources)):
        return None
    # A module that registers something as it is loaded cannot be loaded twice.
    return None if any(_REGISTERS in source.read_text() for source in spec.sources) else rule


class PartialModule:
    def __init__(self, spec: Any, core: Any, build: Callable[[Any], None]) -> None:
        self._spec, self._core, self._build = spec, core, build
        self._folder: Path = spec.build_dir / "parts"
        self._copies: list[ctypes.CDLL] = []
        self._failed: set[str] = set()
        self._lock = threading.Lock()
        self._callback = _Compile(self._resolve)

    def adopt(self, library: ctypes.CDLL) -> None:
        """Answer the stubs of a loaded copy."""
        library.archwright_find.restype = ctypes.c_void_p
        address = ctypes.cast(self._callback, ctypes.c_void_p).value
        ctypes.c_void_p.in_dll(library, "archwright_compile").value = address
        self._copies.append(library)

    def link(self, *wanted: str) -> None:
        """Build the module with the functions that were called before, and those in `wanted`."""
        state = self._folder / "reached.json"
        try:
            reached, stubs = json.loads(state.read_text())
        except (OSError, ValueError):
            reached, stubs = [], []
        reached, stubs = list(dict.fromkeys([*reached, *wanted])), {*stubs, *wanted} - {_EVERYTHING}
        script = self._write("exports.map", EXPORTS)
        flags = [*(self._spec.extra_ldflags or []), f"-Wl,--version-script={script}"]
        while True:
            last = self._write("stubs.cpp", stub_source(sorted(stubs)))
            sources = [*self._sources(reached), last]
            self._build(dataclasses.replace(self._spec, sources=sources, extra_ldflags=flags))
            missing = {*filter(_OWN_NAMES.match, undefined_symbols(self._spec.jit_library_path))}
            functions = {name for name in missing if demangled(name).endswith((")", ") const"))}
            if missing - functions and _EVERYTHING not in reached:
                reached.append(_EVERYTHING)  # No stub can stand in for a variable.
            elif not functions - stubs:
                break
            stubs |= functions
        self._write(state.name, json.dumps([reached, sorted(stubs)]))

    def _sources(self, reached: list[str]) -> list[Path]:
        every: list[Path] = self._spec.sources
        if _EVERYTHING in reached or not (rule := _rule_for(self._spec)):
            return every
        named = (file for file in every if re.fullmatch(rule.waiting, file.name))
        waiting = sorted(file for file in named if _EXPORTED not in file.read_text())
        parts = rule.find([*map(demangled, reached)], waiting)
        return [
            *(file for file in every if file not in waiting),
            *(self._write(file.name, text) if text else file for file, text in parts.items()),
        ]

    def _write(self, name: str, text: str) -> Path:
        self._folder.mkdir(parents=True, exist_ok=True)
        self._core.write_if_different(self._folder / name, text)
        return self._folder / name

    def _resolve(self, name: bytes) -> int | None:
        """The address of the real function. With None, the stub throws an exception."""
        symbol = name.decode()
        with self._lock:
            try:
                for wanted in ((symbol,), (symbol, _EVERYTHING)):
                    if not (self._find(name) or symbol in self._failed):
                        self._extend(wanted)
            except Exception:
                traceback.print_exc()
            if not (address := self._find(name)):
                self._failed.add(symbol)
            return address

    def _find(self, name: bytes) -> int | None:
        return next(filter(None, (copy.archwright_find(name) for copy in self._copies)), None)

    def _extend(self, wanted: tuple[str, ...]) -> None:
        spec = self._spec
        self._core.logger.info(
            "Compiling more of %s, for %s", spec.name, demangled(wanted[0])[:200]
        )
        with self._core.FileLock(spec.lock_path, thread_local=False):
            self.link(*wanted)
            # The loader would take a file under its old name for the copy that it already has.
            with tempfile.TemporaryDirectory(dir=self._folder) as folder:
                copy = shutil.copy(spec.jit_library_path, folder)
                self.adopt(ctypes.CDLL(copy, os.RTLD_LAZY))


def demangled(symbol: str) -> str:
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    return os.fsdecode(demangle(symbol.encode(), None, None, None) or symbol)


def undefined_symbols(library: Path) -> list[str]:
    """The names that a 64-bit ELF library needs from others."""
    data = library.read_bytes()
    (start,), (count,) = struct.unpack_from("<Q", data, 0x28), struct.unpack_from("<H", data, 0x3C)
    sections = [*struct.iter_unpack("<4xI16xQQI20x", data[start : start + 64 * count])]
    _, offset, size, link = next(each for each in sections if each[0] == 11)  # SHT_DYNSYM
    names = data[sections[link][1] :][: sections[link][2]]
    symbols = struct.iter_unpack("<I2xH16x", data[offset : offset + size])
    return [names[at : names.index(0, at)].decode() for at, section in symbols if not section]
