"""The CuTe DSL. Before 4.6, two of its wheels hold different files under the same names."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from archwright.binary.record import RecordEntry, matches, read_record
from archwright.check.doctor.installation import Distribution
from archwright.check.doctor.subject import CheckContext
from archwright.core.findings import Finding
from archwright.core.text import counted, listed

NAME = "nvidia-cutlass-dsl"


def _holds(path: Path, entry: RecordEntry, contested: bool) -> bool:
    if not path.is_file() or path.stat().st_size != entry.size:
        return False
    # The libraries take hundreds of megabytes, so we hash one only if two wheels claim it.
    return (not contested and path.suffix != ".py") or matches(entry, path)


def _faults(parts: list[Distribution], winner: Distribution) -> Iterator[str]:
    if len({part.version for part in parts}) > 1:
        yield f"its packages are of different versions ({listed(parts)})"
    claims: defaultdict[Path, dict[str, RecordEntry]] = defaultdict(dict)
    for part in parts:
        for name, entry in read_record(part.info).items():
            if entry.hash_ and ".dist-info/" not in name:
                claims[part.site / name][part.name] = entry
    wrong = [
        path
        for path, owners in claims.items()
        if not _holds(path, owners.get(winner.name, [*owners.values()][-1]), len(owners) > 1)
    ]
    if wrong:
        example = wrong[0].relative_to(winner.site) if winner.site in wrong[0].parents else wrong[0]
        yield f"{counted(len(wrong), 'file')} missing or from another wheel, such as {example}"


def check_cute_dsl(subject: CheckContext) -> Iterator[Finding]:
    installation = subject.installation
    parts = [each for name, each in sorted(installation.packages.items()) if name.startswith(NAME)]
    if not parts:
        return
    # Where wheels overlap, the one for torch's CUDA has to be written last.
    own = f"{NAME}-libs-cu{installation.torch_cuda[0] if installation.torch_cuda else 13}"
    parts.sort(key=lambda part: part.name == own)
    if faults := list(_faults(parts, parts[-1])):
        version = installation.packages.get(NAME, parts[-1]).version
        steps = [installation.pip("uninstall", *(part.name for part in parts))]
        for group in filter(None, (parts[:-1], parts[-1:])):
            pins = (f"{part.name}=={version}" for part in group)
            steps.append(installation.pip("install", "--no-deps", *pins))
        message = f"The CuTe DSL is a mix: {'; '.join(faults)}."
        yield Finding("cute-dsl-mixed", "error", message, f"Run {', then '.join(steps)}.")
