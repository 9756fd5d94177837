"""Says how old a log's release is, and whether the newest source still has what failed."""

import re
import tarfile
import zipfile
import zlib
from datetime import date, timedelta
from functools import lru_cache
from pathlib import Path

from archwright.check.diagnose.page import condense
from archwright.check.diagnose.rulebook import rulebook
from archwright.check.diagnose.run import LoggedFault
from archwright.core.text import counted
from archwright.store.cache import cache_root

_CODE = re.compile(r"(?:^|/)(?:vllm/.*\.py|csrc/.*)$")
_PROSE = re.compile(r"(?<![\w'=./-])[A-Za-z_]+(?: [A-Za-z_]+){2,}(?![\w'=/-])")


def minor_of(release: str | None) -> tuple[int, int] | None:
    """The minor release of a version. A build without tags calls itself 0.1.dev, and has none."""
    found = re.match(r"(\d+)\.(\d+)\.\d", release or "")
    return (int(found[1]), int(found[2])) if found else None


def tested_before(release: str | None) -> str:
    """A day on which a release's dependencies were still those that it was tested with."""
    day = _day(minor_of(release))
    return str(day - timedelta(days=7)) if day else "DATE"


def _day(minor: tuple[int, int] | None) -> date | None:
    return rulebook().released.get(f"{minor[0]}.{minor[1]}") if minor else None


def _newest_archive() -> tuple[tuple[int, int], Path] | None:
    """The newest sdist or wheel of vLLM in the cache. Diagnosing downloads nothing."""
    paths = cache_root().glob("downloads/*/vllm-[0-9]*")
    found = [(minor_of(path.name[5:]) or (0, 0), path) for path in paths]
    whole = [one for one in found if one[1].suffix in (".gz", ".whl")]
    return max(whole, key=lambda one: (one[0], one[1].suffix == ".gz"), default=None)


@lru_cache(maxsize=1)
def _sources(archive: Path) -> list[tuple[str, bytes]]:
    """The name and dense text of each file, with the pieces of long strings joined."""

    def dense(name: str, text: bytes) -> tuple[str, bytes]:
        return name.rpartition("/")[2], condense(text.replace(b' f"', b"").replace(b'(f"', b"("))

    if archive.suffix == ".whl":
        with zipfile.ZipFile(archive) as wheel:
            return [dense(one, wheel.read(one)) for one in wheel.namelist() if _CODE.search(one)]
    with tarfile.open(archive, "r|gz") as sdist:
        files = ((one.name, sdist.extractfile(one)) for one in sdist if one.isfile())
        return [dense(name, file.read()) for name, file in files if file and _CODE.search(name)]


def _still_there(fault: LoggedFault, archive: Path) -> tuple[str, bool] | None:
    """What we looked for, and whether the source has it. None if there is nothing to look for."""
    if fault.hit.rule.late or not (frame := fault.frame):
        return None
    try:
        sources = _sources(archive)
    except (OSError, EOFError, zlib.error, tarfile.TarError, zipfile.BadZipFile):
        return None
    inner = fault.stack[0]
    same = [text for name, text in sources if name == inner.path.rpartition("/")[2]]
    # The message is vLLM's if its Python raised it, or if it names one of vLLM's C++ files.
    ours = frame.statement.startswith("raise") or (same and inner.path.startswith("csrc/"))
    runs = [run.split() for run in _PROSE.findall(fault.message.partition(": ")[2][:400])]
    if ours and runs:
        # A value may stand anywhere in a message, so in its own file a few words are enough.
        pieces = [run[at : at + 4] for run in runs for at in range(max(1, len(run) - 3))]
        near = any(_joined(piece) in text for piece in pieces for text in same)
        longest = _joined(max(runs, key=len))
        return "message", near or any(longest in text for _, text in sources)
    if len(code := condense(frame.statement.encode())) < 12 or code.startswith(b"raise"):
        return None
    what = "check" if code.startswith(b"assert") else "line"
    return what, any(code.rstrip(b",(") in text for _, text in sources)


def _joined(words: list[str]) -> bytes:
    return condense("".join(words).encode())


def upgrade(fault: LoggedFault) -> tuple[str, bool]:
    """Sentences on moving to a later release, and whether the code that failed is gone from it."""
    release = fault.run.setup.release
    minor, archive = minor_of(release), _newest_archive()
    known = [minor_of(f"{name}.0") or (0, 0) for name in rulebook().released]
    newest = max([*known, *(archive[:1] if archive else ())])
    latest = f"{newest[0]}.{newest[1]}"
    if minor and minor >= newest:
        return f"archwright knows no release after {latest}; if nothing helps, report it.", False
    if not minor:
        shown = f"{release} has no release number" if release else "the log shows no version"
        age = f"{shown}, and {latest} may have fixed this."
    else:
        since = f" is from {day:%B %Y}, and" if (day := _day(minor)) else ""
        age = f"{release}{since} is {counted(newest[1] - minor[1], 'release')} behind {latest}."
    text = f"Upgrade vLLM: {age}"
    found = archive and archive[0] > (minor or (0, 0)) and _still_there(fault, archive[1])
    if not (archive and found):
        return text, False
    (what, there), source = found, f"{archive[0][0]}.{archive[0][1]}"
    if what == "line":  # Code is rewritten for many reasons, so this says less.
        return (
            f"{text} The line that failed is {'still' if there else 'no longer'} in {source}.",
            False,
        )
    if there:
        return f"{text} {source} still has the failing {what}, but may no longer reach it.", False
    return f"{text} The failing {what} is gone from {source}, so it may well be fixed.", True
