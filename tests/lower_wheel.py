"""Lowers every module of a wheel for 12.x and assembles it for Hopper. It needs no GPU.

The engine's own libraries come first. The status is 1 if any module fails, unless it is one that
came from the official wheel without PTX; those are listed.
"""

import argparse
import sys
import tempfile
from collections import Counter
from fnmatch import fnmatch
from pathlib import Path

from archwright.core.errors import ArchwrightError
from archwright.core.scheduler import Scheduler
from archwright.lowering.modules import BuiltWheel


def lower_wheel(path, scheduler, pattern="*", without=None):
    lowered = failed = 0
    with tempfile.TemporaryDirectory() as folder:
        wheel = BuiltWheel(path, Path(folder))
        libraries = [name for name in wheel.manifest.binaries if fnmatch(name, pattern)]
        for library in sorted(libraries, key=lambda name: not wheel.is_compiled(name)):
            every = wheel.modules(library)
            wanted = [m for m in every if not (without and any(without in k for k in m.kernels))]
            records = [record for record, _ in wheel.lower(wanted, scheduler)]
            for module, record in zip(wanted, records, strict=True):
                if not record.failure:
                    continue
                excused = wheel.came_without_ptx(module)
                print(f"{'not lowered' if excused else 'FAILED'}: {record.name}: {record.failure}")
                failed += not excused
            done = sum(not record.failure for record in records)
            lowered += done
            if every:
                rules = Counter(rule for record in records for rule in record.rules)
                used = "".join(f"; {rule} in {count}" for rule, count in sorted(rules.items()))
                print(f"{library}: {done} of {len(every)} modules{used}", flush=True)
    print(f"{lowered} modules lowered and assembled, {failed} failed")
    return 0 if lowered and not failed else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--library", default="*", help="a shell pattern for paths in the wheel")
    parser.add_argument("--without", help="leave out the modules with this in a kernel's name")
    parser.add_argument("-j", "--jobs", type=int)
    given = parser.parse_args()
    try:
        sys.exit(lower_wheel(given.wheel, Scheduler(given.jobs), given.library, given.without))
    except ArchwrightError as error:
        sys.exit(error.message)
