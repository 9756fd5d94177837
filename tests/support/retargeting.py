"""Small libraries to retarget, and views of a library that owe nothing to our own reader."""

import re
import subprocess
import sys
from functools import cache

from archwright.binary import fatbin
from archwright.retarget.assembler import assembler_at
from support.cuda import Kernels, cuda_home, cuda_library, cuda_tool, run

PTX_ONLY = Kernels("compute_80")
"""So little PTX that its machine code is larger."""
MIXED = Kernels("sm_90 sm_120 compute_80", "mixed")
FOREIGN = Kernels("sm_90a", "hopper")
ROOMY = Kernels("sm_80 compute_80", "left right", compression="none")
"""Its machine code fits where it lay."""

_SPY = r"""
#include <cstdint>
#include <cstdio>
struct Wrapper { int32_t magic, version; const unsigned char* module; void* other; };
extern "C" void** __real___cudaRegisterFatBinary(Wrapper*);
extern "C" void** __wrap___cudaRegisterFatBinary(Wrapper* wrapper) {
  uint64_t size = 16 + *reinterpret_cast<const uint64_t*>(wrapper->module + 8);
  for (uint64_t at = 0; at < size; ++at) printf("%02x", wrapper->module[at]);
  puts("");
  return __real___cudaRegisterFatBinary(wrapper);
}
"""


@cache
def local_assembler():
    return assembler_at(cuda_tool("ptxas"), cuda_tool("fatbinary"))


def watched_library(path, *modules, flags=()):
    """A library for `registered_modules`."""
    flags = ["-Wl,--wrap=__cudaRegisterFatBinary", *flags]
    return cuda_library(path, *modules, source=_SPY, flags=flags)


def registered_modules(path):
    """Load a `watched_library`, and return the modules that it hands to the CUDA runtime."""
    script = "import ctypes, sys; [ctypes.CDLL(path) for path in sys.argv[1:]]"
    output = run(sys.executable, "-c", script, cuda_home() / "lib/libcudart.so.13", path)
    return [bytes.fromhex(line) for line in output.split()]


def listed_by_cuobjdump(path):
    """Such as ["sm_121a.cubin", "sm_80.ptx"]."""
    argv = [cuda_tool("cuobjdump"), "-lelf", "-lptx", path]
    output = subprocess.run(argv, capture_output=True, text=True, check=False).stdout
    return re.findall(r"sm_\w+\.(?:cubin|ptx)", output)


def cubins(path):
    with path.open("rb") as stream:
        images = [image for module in fatbin.read_modules(stream) for image in module.images]
        return [fatbin.read_payload(stream, image) for image in images]
