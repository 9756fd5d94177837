"""Fuzzes the fatbin and ELF readers: any input gives a result or a FormatError.

python tests/fuzz/fuzz_binary.py CORPUS_FOLDER -max_total_time=120
"""

import gc
import io
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from types import FunctionType

import atheris

sys.path.insert(0, str(Path(__file__).parents[1]))

from archwright.binary.demangle import demangle
from archwright.binary.elf import read_elf
from archwright.binary.fatbin import kernel_names, read_modules
from archwright.binary.manylinux import runtime_needs
from archwright.binary.placement import place
from archwright.binary.reading import FormatError
from archwright.gpu.catalog import find_driver
from support.cuda import Kernels, cuda_library

READERS = {f"archwright.binary.{name}" for name in ("demangle", "elf", "fatbin", "reading")}
DRIVER = find_driver(580)


def read_everything(data):
    stream = io.BytesIO(data)
    with suppress(FormatError):
        elf = read_elf(stream)
        runtime_needs([elf])
        for symbol in elf.undefined[:20]:
            demangle(symbol.name)
    with suppress(FormatError):
        for module in read_modules(stream):
            assert module.offset + module.size <= len(data)
            place(module, (12, 1), DRIVER)
            for image in module.images:
                assert image.offset + image.size <= module.offset + module.size
                with suppress(FormatError):
                    for name in kernel_names(stream, image):
                        demangle(name)


def seed(corpus):
    """A really compiled library, and each of its modules alone."""
    kernels = [Kernels("sm_121a compute_80", "a::b", way) for way in ("zstd", "lz4", "none")]
    with tempfile.TemporaryDirectory() as folder:
        data = cuda_library(Path(folder, "libseed.so"), *kernels, flags=["-s"]).read_bytes()
    corpus.mkdir(parents=True, exist_ok=True)
    (corpus / "library").write_bytes(data)
    for number, module in enumerate(read_modules(io.BytesIO(data))):
        (corpus / f"module-{number}").write_bytes(data[module.offset :][: module.size])


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    seed(Path(sys.argv[1]))
    # The import hook of an editable install gets past atheris.instrument_imports.
    for each in gc.get_objects():
        if isinstance(each, FunctionType) and each.__module__ in READERS:
            atheris.instrument_func(each)
    atheris.Setup([*sys.argv, f"-artifact_prefix={sys.argv[1]}/"], read_everything)
    atheris.Fuzz()
