"""Wraps a few PTX statements in a kernel for 12.1a, lowers it, and runs it on a Hopper GPU.

Machine code is kept by content under TMPDIR, so a machine with no GPU can assemble it for one
that has no ptxas.
"""

import ctypes
import os
import struct
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest

from archwright.core.files import digest_of, staged
from archwright.lowering.rewriting import lower_ptx
from support.cuda import cuda_tool, run


def kernel(body, inputs=0, outputs=0):
    """Each thread loads its words into i0, i1, ... and stores o0, o1, ..., which start at 0.

    `from` and `to` point at its words, `extra` is the third parameter, and `index` its number.
    """
    loads = [f"ld.global.b32 i{n}, [from+{4 * n}];" for n in range(inputs)]
    loads += [f"mov.b32 o{n}, 0;" for n in range(outputs)]
    stores = [f"st.global.b32 [to+{4 * n}], o{n};" for n in range(outputs)]
    return f""".version 9.0
.target sm_121a
.address_size 64
.visible .entry test(.param .u64 first, .param .u64 second, .param .u64 third)
{{
.reg .b32 i<32>, o<32>, t<4>, index; .reg .b64 from, to, extra, w<4>;
.reg .b16 h<4>; .reg .b8 byte; .reg .pred p;
mov.u32 t0, %ctaid.x; mov.u32 t1, %ntid.x; mov.u32 t2, %tid.x; mad.lo.u32 index, t0, t1, t2;
ld.param.u64 from, [first]; mad.wide.u32 from, index, {4 * inputs}, from;
ld.param.u64 to, [second]; mad.wide.u32 to, index, {4 * outputs}, to;
ld.param.u64 extra, [third];
{" ".join(loads)}
{body}
{" ".join(stores)}
ret;
}}
"""


def assembled(text, arch):
    folder = Path(tempfile.gettempdir()) / f"archwright-test-cubins-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    path = folder / f"{digest_of([text, arch])[:24]}.cubin"
    if not path.exists():
        with staged(path) as partial, tempfile.NamedTemporaryFile("w", suffix=".ptx") as source:
            source.write(text)
            source.flush()
            run(cuda_tool("ptxas"), f"-arch={arch}", source.name, "-o", partial)
    return path.read_bytes()


class CudaError(Exception):
    pass


class Hopper:
    def __init__(self):
        self.cuda = ctypes.CDLL("libcuda.so.1")
        major, context = ctypes.c_int(), ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDeviceGetAttribute", ctypes.byref(major), 75, 0)
        if major.value != 9:
            raise CudaError("another GPU")
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self.call("cuCtxSetCurrent", context)

    def call(self, name, *arguments):
        if status := getattr(self.cuda, name)(*arguments):
            raise CudaError(f"{name} gave {status}")

    def upload(self, data):
        address, size = ctypes.c_uint64(), ctypes.c_size_t(len(data) or 1)
        self.call("cuMemAlloc_v2", ctypes.byref(address), size)
        self.call("cuMemcpyHtoD_v2", address, bytes(data), ctypes.c_size_t(len(data)))
        return address.value

    def download(self, address, size):
        data = ctypes.create_string_buffer(size)
        self.call("cuMemcpyDtoH_v2", data, ctypes.c_uint64(address), ctypes.c_size_t(size))
        return data.raw

    def launch(self, cubin, addresses, grid=(1, 1, 1), threads=32):
        module, function = ctypes.c_void_p(), ctypes.c_void_p()
        self.call("cuModuleLoadData", ctypes.byref(module), cubin)
        self.call("cuModuleGetFunction", ctypes.byref(function), module, b"test")
        values = [ctypes.c_uint64(address) for address in addresses]
        pointers = (ctypes.c_void_p * 3)(*map(ctypes.addressof, values))
        self.call("cuLaunchKernel", function, *grid, threads, 1, 1, 0, None, pointers, None)
        self.call("cuCtxSynchronize")


@cache
def _found():
    if not Path("/dev/nvidiactl").exists():
        return None  # Another test may have loaded a stand-in for the driver into this process.
    try:
        return Hopper()
    except (OSError, CudaError):
        return None


def hopper():
    return _found() or pytest.skip("assembled; running it needs an H100 or H200")


def words(values):
    return struct.pack(f"<{len(values)}I", *values)


def unpacked(data):
    return struct.unpack(f"<{len(data) // 4}I", data)


@dataclass
class Lowered:
    """A kernel that must be valid for 12.1a, and to which `rule` must apply."""

    rule: str
    body: str
    inputs: int = 0
    outputs: int = 0

    def __post_init__(self):
        text = kernel(self.body, self.inputs, self.outputs)
        assembled(text, "sm_121a")
        lowered = lower_ptx(text.encode())
        assert self.rule in lowered.rules
        self.cubin = assembled(lowered.text.decode(), "sm_90a")
        self.gpu = hopper()

    def __call__(self, rows, extra=0):
        """Run one thread for each row of input words, and return each thread's output words."""
        padded = [*rows, *[rows[0]] * (-len(rows) % 32)]
        size = 4 * self.outputs * len(padded)
        source = self.gpu.upload(words([word for row in padded for word in row]))
        to = self.gpu.upload(bytes(size))
        self.gpu.launch(self.cubin, (source, to, extra), (len(padded) // 32, 1, 1))
        found = unpacked(self.gpu.download(to, size))
        return [found[n * self.outputs : (n + 1) * self.outputs] for n in range(len(rows))]
