"""Chooses the compilers that run FlashInfer's commands: the engine's own, or cross-compilers."""

import os
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from archwright.core.errors import InputError
from archwright.core.machine import host_cpu
from archwright.environment.layout import Runtime, locked
from archwright.rehearse.emulated import command_for
from archwright.rehearse.engine import Engine
from archwright.toolchain.install import ensure_toolchain


@dataclass(frozen=True)
class ModuleTools:
    engine: Engine
    ninja: Path | str
    strip: Path | str | None
    swaps: dict[str, str] = field(default_factory=dict)
    """The environment's CUDA and GCC, each with the cross-compiler that takes its place."""

    def argv(self, command: str) -> list[str]:
        for own, cross in self.swaps.items():
            command = command.replace(own, cross)
        words = ["/bin/sh", "-c", command]
        crossed = self.swaps and not command.lstrip().startswith(str(self.engine.folder))
        return words if crossed else command_for(self.engine.cpu, words)

    def version_command(self, command: str) -> str:
        """A command whose output identifies the compilers that `command` runs."""
        programs = re.findall(r"^\s*(\S+)|-ccbin (\S+)", command)
        return "; ".join(f"{first or host} --version" for first, host in programs)


def tools_for(engine: Engine) -> ModuleTools:
    """An environment of ours for the other CPU gets the build's cross-compilers."""
    runtime = Runtime(engine.folder)
    if engine.cpu != host_cpu() and runtime.record_path.is_file():
        cross = ensure_toolchain(*locked(runtime))
        swaps = {
            str(runtime.cuda_home): str(cross.cuda),
            f"{runtime.compiler}/": str(cross.tool("")),
        }
        return ModuleTools(engine, cross.ninja, cross.tool("strip"), swaps)
    path = f"{runtime.bin}:{runtime.compiler}:{os.environ.get('PATH', os.defpath)}"
    if not (ninja := shutil.which("ninja", path=path)):
        raise InputError(f"neither {engine.folder} nor PATH has ninja, which FlashInfer needs")
    return ModuleTools(engine, ninja, shutil.which("strip", path=path))
