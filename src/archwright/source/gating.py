"""Writes the patch that opens a source's architecture gates for our GPUs.

Each rule cures one finding of the plan, by editing a list of architectures in CMakeLists.txt or a
kernel's guard. These are found by what they are, not by the lines around them. The plan proves
the result.
"""

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from archwright.gpu.arch import Arch
from archwright.recipe.patch import Patch, patch_from
from archwright.source.cmake_text import LISTS, Command, architectures_in, parse_commands
from archwright.source.diffs import split_lines
from archwright.source.patching import read_file

NAME = "derived-gating.patch"

_LIST = re.compile(r"(?:\d{1,2}\.\d[af]?(?:\+PTX)?;?)+")
_CUDA_TEST = re.compile(
    r"(?:DEFINED CMAKE_CUDA_COMPILER_VERSION AND )?(?:\$\{)?CMAKE_CUDA_COMPILER_VERSION\}? "
    r"VERSION_GREATER_EQUAL (\d+(?:\.\d+)*)"
)
_GUARD = re.compile(
    r"(?P<before>struct (?P<name>\w+) : (?P<base>\w+) \{[^}]*?#\s*if (?:defined.* && )?)"
    r"__CUDA_ARCH__ == (?P<major>\d+)00(?=\s+(?P=base)::)"
)
"""A class that wraps a kernel, and enters it only on the first GPU of a generation."""
_HEADER = """Open the architecture gates for {gpus}.

Written by archwright from this source, for CUDA {cuda}.
{changes}

Kind: gating

"""


@dataclass(frozen=True)
class _Edit:
    file: str
    old: str
    new: str
    reasons: list[str]

    def diff(self) -> str:
        sides = split_lines(self.old), split_lines(self.new), f"a/{self.file}", f"b/{self.file}"
        lines = (
            line if line.endswith("\n") else line + "\n\\ No newline at end of file\n"
            for line in difflib.unified_diff(*sides)
        )
        return f"diff --git a/{self.file} b/{self.file}\n{''.join(lines)}"


def derive_gating(source: Path, targets: Sequence[Arch], cuda: str) -> Patch | None:
    """The patch that `source` needs to be compiled for each of `targets`; None if it needs none."""
    targets = sorted(set(targets))
    found = (_open_gates(source, targets, cuda), *_widen_guards(source, targets))
    if not (edits := [edit for edit in found if edit.reasons]):
        return None
    reasons = "\n".join(reason for edit in edits for reason in edit.reasons)
    header = _HEADER.format(gpus=", ".join(map(str, targets)), cuda=cuda, changes=reasons)
    return patch_from(NAME, header + "".join(edit.diff() for edit in edits))


def _widen_guards(source: Path, targets: Sequence[Arch]) -> Iterator[_Edit]:
    """The plan's `guard-shuts-out`, for each wrapper that another file uses."""
    files = (path for path in sorted((source / "csrc").rglob("*")) if not path.is_symlink())
    names = (str(path.relative_to(source)) for path in files if path.is_file())
    texts = {name: read_file(source, name) or "" for name in names}
    for file, old in texts.items():
        new, reasons = old, []
        for guard in _GUARD.finditer(old):
            major, name = int(guard["major"]), guard["name"]
            used = any(name in text for other, text in texts.items() if other != file)
            if used and any(gpu.major == major and gpu.minor for gpu in targets):
                test = f"__CUDA_ARCH__ >= {major}00 && __CUDA_ARCH__ < {major + 1}00"
                new = new.replace(guard[0], guard["before"] + test, 1)
                reasons.append(f"{name} ({file}): it would shut out later GPUs of {major}.x.")
        yield _Edit(file, old, new, reasons)


def _open_gates(source: Path, targets: Sequence[Arch], cuda: str) -> _Edit:
    old = split_lines(read_file(source, LISTS) or "")
    new, changes = list(old), []
    commands = list(_live(parse_commands("".join(old)), Version(cuda)))
    fallbacks = {
        command.arguments[1]
        for command in commands
        if command.name == "list" and len(command.arguments) > 2
        if command.arguments[0] == "REMOVE_ITEM" and "ARCHS}" in command.arguments[2]
    }
    for command in commands:
        if len(command.arguments) < 2 or not _LIST.fullmatch(listed := command.arguments[1]):
            continue
        cured, fault = _cure(command, targets, command.arguments[0] in fallbacks)
        place = re.compile(rf'(?<=[\s"]){re.escape(listed)}(?=[\s")])')
        lines = (at for at in range(command.line - 1, len(new)) if place.search(new[at]))
        if cured != listed and (at := next(lines, None)) is not None:
            new[at] = place.sub(cured, new[at], 1)
            changes.append(f"{command.arguments[0]} (line {at + 1}): {fault}.")
    return _Edit(LISTS, "".join(old), "".join(new), changes)


def _cure(command: Command, targets: Sequence[Arch], fallback: bool) -> tuple[str, str]:
    """The command's list as it should be, and the fault that this cures.

    A `fallback` gate is one from which the GPUs that have newer kernels are then subtracted.
    """
    variable, text = command.arguments[:2]
    listed = architectures_in(text)
    if command.name == "set" and "SUPPORTED_ARCHS" in variable:
        # The plan's `arch-changed`. A generation that the source does not know stays out.
        known = {arch.capability for arch in listed}
        lacking = [gpu for gpu in targets if (gpu.major, 0) in known]
        lacking = [gpu for gpu in lacking if gpu.capability not in known]
        return _with(text, lacking, ""), "a later GPU would get the code of an earlier one"
    if "intersection" not in command.name:
        return text, ""
    shut_out = [gpu for gpu in targets if not any(_admits(arch, gpu) for arch in listed)]
    if portable := architectures_in(" ".join(re.findall(r"[\d.]+\+PTX", text))):
        # `ptx-only`
        given_ptx = [gpu for gpu in shut_out if gpu.capability >= min(portable).capability]
        if fallback and given_ptx:
            return text.replace("+PTX", ""), "GPUs with newer kernels would also get these as PTX"
        return _with(text, given_ptx, "a"), "later GPUs would get PTX, not machine code"
    # `family-missing`
    later = [
        gpu
        for gpu in shut_out
        if any(arch.major == gpu.major and arch.minor < gpu.minor for arch in listed)
    ]
    return _with(text, later, "a"), "a later GPU of the same generation would get nothing"


def _with(text: str, gpus: Sequence[Arch], suffix: str) -> str:
    """A gate's `a` entry also admits a request for the family of the same number."""
    added = dict.fromkeys(f"{gpu.major}.{gpu.minor}{suffix}" for gpu in gpus)
    return ";".join([text.rstrip(";"), *added]) if added else text


def _admits(entry: Arch, gpu: Arch) -> bool:
    """Whether a gate with this entry passes `gpu` on as it was asked for."""
    family = entry.suffix == "f" and entry.runs_on(gpu.capability)
    return family or entry.capability == gpu.capability


def _live(commands: Iterator[Command], cuda: Version) -> Iterator[Command]:
    """All but the commands in branches for other versions of CUDA."""
    blocks: list[tuple[bool, bool]] = []  # Whether this branch is dead, and whether the next are.
    for command in commands:
        settled = False
        if command.name in ("elseif", "else", "endif") and blocks:
            settled = blocks.pop()[1]
        if command.name in ("if", "elseif", "else"):
            test = _CUDA_TEST.fullmatch(" ".join(command.arguments))
            true = bool(test and cuda >= Version(test[1]))
            blocks.append((settled or bool(test and not true), settled or true))
        elif not any(dead for dead, _ in blocks):
            yield command
