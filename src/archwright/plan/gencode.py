"""Reads and replaces the options of an nvcc command that choose GPU code, in all their forms."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from archwright.gpu.arch import Arch, parse_arch

_OPTIONS = {
    **dict.fromkeys(("-gencode", "--generate-code"), "pair"),
    **dict.fromkeys(("-arch", "--gpu-architecture"), "arch"),
    **dict.fromkeys(("-code", "--gpu-code"), "code"),
}
_NAME = re.compile(r"\b(?:sm|compute)_(?:[3-9]|1\d)\d[af]?\b")


@dataclass(frozen=True)
class GpuCode:
    """One image that nvcc makes: the PTX for `virtual`, assembled for `real` if there is one."""

    virtual: Arch
    real: Arch | None

    def __str__(self) -> str:
        if not self.real:
            return f"PTX {self.virtual}"
        return self.real.sm + ("" if self.real == self.virtual else f" from PTX {self.virtual}")


def read_codes(argv: Sequence[str]) -> list[GpuCode]:
    """The images that a command names. `-arch=native` and nvcc's default name none."""
    options = [(kind, value) for kind, value, _ in _options(argv)]
    pairs = [value.partition("code=")[::2] for kind, value in options if kind == "pair"]
    if archs := [value for kind, value in options if kind == "arch"]:
        codes = ",".join(value for kind, value in options if kind == "code")
        pairs.append((archs[-1], codes or f"{archs[-1]},{archs[-1].replace('sm_', 'compute_')}"))
    found = (
        GpuCode(parse_arch(virtual[0]), parse_arch(name))
        if name.startswith("sm")
        else GpuCode(parse_arch(name), None)
        for arch, codes in pairs
        if (virtual := _NAME.search(arch))
        for name in _NAME.findall(codes)
    )
    return list(dict.fromkeys(found))


def with_code(argv: Sequence[str], virtual: Arch, real: Arch) -> tuple[str, ...]:
    """The command, making only machine code for `real` from the PTX for `virtual`."""
    places = [at for _, _, span in _options(argv) for at in span]
    kept = [word for at, word in enumerate(argv) if at not in places]
    # In the place of the first option, so that the command is the one that an open gate gives.
    first = places[0] if places else 1
    option = f"arch={virtual.sm.replace('sm_', 'compute_')},code={real.sm}"
    return (*kept[:first], "-gencode", option, *kept[first:])


def _options(argv: Sequence[str]) -> Iterator[tuple[str, str, tuple[int, ...]]]:
    """The kind, value and positions of each option."""
    for at, word in enumerate(argv):
        name, joined, value = word.partition("=")
        if name in _OPTIONS and joined:
            yield _OPTIONS[name], value, (at,)
        elif name in _OPTIONS and at + 1 < len(argv):
            yield _OPTIONS[name], argv[at + 1], (at, at + 1)
