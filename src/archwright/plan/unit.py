"""One compile command of a configured project, and the GPU code that it asks nvcc for."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from archwright.core.scheduler import Cost
from archwright.gpu.arch import Arch
from archwright.plan.gencode import GpuCode, read_codes

_OUTPUT_OPTIONS = ("-o", "-MF", "-MT")


@dataclass(frozen=True)
class Unit:
    """One compiler command, which runs in the build folder."""

    name: str
    """The source's path in the source folder, or `build/...` for a generated one."""
    target: str
    source: Path
    object: Path
    argv: tuple[str, ...]
    cost: Cost
    linked_into: tuple[str, ...] = ()
    """The extensions that take the object, if `target` is only a part of them."""
    asked: str | None = None
    """The code that CMake asked for, if the command was changed to give machine code."""

    @property
    def libraries(self) -> tuple[str, ...]:
        return self.linked_into or (self.target,)

    @property
    def is_cuda(self) -> bool:
        return self.argv[0].endswith("nvcc")

    @property
    def codes(self) -> list[GpuCode]:
        return read_codes(self.argv) if self.is_cuda else []

    @property
    def sass(self) -> tuple[Arch, ...]:
        return tuple(sorted({code.real for code in self.codes if code.real}))

    @property
    def ptx(self) -> tuple[Arch, ...]:
        return tuple(sorted({code.virtual for code in self.codes if not code.real}))

    @property
    def code(self) -> str:
        """A description such as `sm_80 + PTX 8.0`, or `host` for a file without device code."""
        codes = sorted(self.codes, key=lambda code: (not code.real, code.virtual))
        return " + ".join(map(str, codes)) or ("nvcc's default" if self.is_cuda else "host")

    def compiled_as(self, gpu: Arch) -> Arch | None:
        """The architecture that `__CUDA_ARCH__` names in the code that `gpu` would load."""
        codes = self.codes
        native = [c.virtual for c in codes if c.real and c.real.runs_on(gpu.capability)]
        portable = [arch for arch in self.ptx if arch.ptx_runs_on(gpu.capability)]
        return max(native or portable, default=None)

    def option_values(self, *options: str) -> list[tuple[str, str]]:
        """Each use of `options`, whether written `-Ivalue`, `-I value` or `-I=value`."""
        found = []
        for word, following in zip(self.argv, (*self.argv[1:], ""), strict=True):
            for option in filter(word.startswith, options):
                found.append((option, word[len(option) :].removeprefix("=") or following))
        return found


def without_outputs(argv: Sequence[str]) -> list[str]:
    """A unit's command without the options that name its object and its list of headers."""
    named = {at + n for at, word in enumerate(argv) if word in _OUTPUT_OPTIONS for n in (0, 1)}
    return [word for at, word in enumerate(argv) if at not in named and word != "-MD"]
