"""The rules for wide accesses, tensor maps and launch control."""

import ctypes
import random
import subprocess
import sys

import pytest

from archwright.gpu.hardware import find_hardware
from archwright.lowering.shown_gpu import compile_shown_gpu
from support.hopper import Lowered, unpacked

WORDS = [[8 * thread + n + 1 for n in range(8)] for thread in range(64)]
EIGHT = "{o0, o1, o2, o3, o4, o5, o6, o7}"
SPREAD = "".join(f"mov.b64 {{o{2 * n}, o{2 * n + 1}}}, w{n};" for n in range(4))
PACKED_FP4, PADDED_FP4, BYTES = 13, 14, 0
WIDTH, HEIGHT = 96, 5
"""Of the tensor, in bytes and rows. A box is 32 bytes by 4 rows."""


@pytest.mark.parametrize(
    ("body", "sunk"),
    [
        (f"ld.global.nc.v8.u32 {EIGHT}, [from];", ()),
        (f"add.s64 w0, from, 64; ld.global.L2::evict_last.v8.f32 {EIGHT}, [w0+-64];", ()),
        (f"ld.global.v8.b32 {EIGHT.replace('o2', '_')}, [from];", (2,)),
        (f"mov.b64 w0, from; ld.global.cg.v4.b64 {{w0, w1, w2, w3}}, [w0]; {SPREAD}", ()),
        (
            "createpolicy.fractional.L2::evict_last.b64 w0, 1.0;"
            f"ld.global.L2::cache_hint.v8.b32 {EIGHT}, [from], w0;",
            (),
        ),
    ],
)
def test_wide_loads(body, sunk):
    expected = [tuple(0 if n in sunk else word for n, word in enumerate(row)) for row in WORDS]
    assert Lowered("256-bit ld", body, 8, 8)(WORDS) == expected


@pytest.mark.parametrize(
    ("store", "order"),
    [
        ("st.global.v8.b32 [w3], {i7, i6, i5, i4, i3, i2, i1, i0};", (7, 6, 5, 4, 3, 2, 1, 0)),
        ("st.global.cs.v8.u32 [w3], {i0, _, i2, i3, i4, i5, i6, _};", (0, -1, 2, 3, 4, 5, 6, -1)),
        (
            "mov.b64 w0, {i0, i1}; mov.b64 w1, {i2, i3}; st.global.v4.u64 [w3], {w1, w0, w0, w1};",
            (2, 3, 0, 1, 0, 1, 2, 3),
        ),
    ],
)
def test_wide_stores(store, order):
    run = Lowered("256-bit st", f"mad.wide.u32 w3, index, 32, extra; {store}", 8)
    place = run.gpu.upload(b"\xff" * 32 * len(WORDS))
    run(WORDS, place)
    expected = tuple([*row, 2**32 - 1][n] for row in WORDS for n in order)
    assert unpacked(run.gpu.download(place, 32 * len(WORDS))) == expected


def test_a_misaligned_wide_access_traps():
    """A trap spoils the context, so this one runs in another process."""
    arguments = ("256-bit ld", f"ld.global.v8.b32 {EIGHT}, [from+16];", 8, 8)
    Lowered(*arguments)
    script = f"import sys; sys.path = {sys.path}; from support.hopper import Lowered; "
    script += f"Lowered(*{arguments})([[0] * 8])"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "cuCtxSynchronize gave 71" in done.stderr


@pytest.mark.parametrize(("kind", "value", "size"), [("u32", "i0", 4), ("u64", "w0", 8)])
def test_a_releasing_reduction(kind, value, size):
    body = f"cvt.u64.u32 w0, i0; red.async.release.gpu.global.add.{kind} [extra], {value};"
    run, rows = Lowered("red.async.release", body, 1), [[2**32 - n] for n in range(1, 97)]
    place = run.gpu.upload(bytes(8))
    run(rows, place)
    total = int.from_bytes(run.gpu.download(place, 8), "little")
    assert total == sum(row[0] for row in rows) % 256**size


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    return ctypes.CDLL(compile_shown_gpu(find_hardware("gb10"), tmp_path_factory.mktemp("shown")))


def encode(shown, kind, address):
    """Return the status and the map. Sizes are in elements, as they are on Blackwell."""
    each = 1 if kind == BYTES else 2
    room = ctypes.create_string_buffer(256)
    start = ctypes.addressof(room) + -ctypes.addressof(room) % 128
    sizes, strides = (ctypes.c_uint64 * 2)(WIDTH * each, HEIGHT), (ctypes.c_uint64 * 1)(WIDTH)
    box, steps = (ctypes.c_uint32 * 2)(32 * each, 4), (ctypes.c_uint32 * 2)(1, 1)
    tensor = (kind, 2, ctypes.c_void_p(address), sizes, strides, box, steps)
    status = shown.cuTensorMapEncodeTiled(ctypes.c_void_p(start), *tensor, 0, 0, 0, 0)
    return status, ctypes.string_at(start, 128)


def load_box(before=""):
    """The warp copies the box at (i0, i1), and each thread gives one word of it."""
    return f""".shared .align 128 .b8 box[128]; .shared .align 8 .b64 barrier;
    setp.eq.u32 p, index, 0;
    {before}
    @p mbarrier.init.shared.b64 [barrier], 1; fence.proxy.async; bar.sync 0;
    @p mbarrier.arrive.expect_tx.shared.b64 _, [barrier], 128;
    @p cp.async.bulk.prefetch.tensor.2d.L2.global [extra, {{i0, i1}}];
    @p cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes
        [box], [extra, {{i0, i1}}], [barrier];
    {wait("0")}
    mov.u32 t0, box; mad.lo.u32 t0, index, 4, t0; ld.shared.b32 o0, [t0];"""


def wait(phase):
    """It gives up in the end, so that a wrong rule fails and does not hang."""
    return f"""{{ .reg .pred done; .reg .b32 tries; mov.b32 tries, 0;
    again: mbarrier.try_wait.parity.shared.b64 done, [barrier], {phase}, 1000;
    add.u32 tries, tries, 1; setp.gt.or.u32 done, tries, 100000, done; @!done bra again; }}"""


def box_of(data, column, row, width=WIDTH):
    places = ((x, y) for y in range(row, row + 4) for x in range(column, column + 32))
    inside = (data[y * WIDTH + x] if 0 <= x < width and 0 <= y < HEIGHT else 0 for x, y in places)
    return [(word,) for word in unpacked(bytes(inside))]


@pytest.mark.parametrize(("kind", "each"), [(PACKED_FP4, 2), (BYTES, 1)])
def test_a_tensor_load_counts_in_elements(shown, kind, each):
    run, data = Lowered("tensor copy", load_box(), 2, 1), random.Random(0).randbytes(WIDTH * HEIGHT)
    status, tensor_map = encode(shown, kind, run.gpu.upload(data))
    assert status == 0
    for column, row in ((0, 0), (16, 1), (80, 3), (-16, -1)):
        found = run([[column * each % 2**32, row % 2**32]] * 32, run.gpu.upload(tensor_map))
        assert found == box_of(data, column, row)


def test_a_tensor_store_counts_in_elements(shown):
    body = """.shared .align 128 .b8 box[128];
    mov.u32 t0, box; mad.lo.u32 t0, index, 4, t0; st.shared.b32 [t0], i0;
    fence.proxy.async; bar.sync 0; setp.eq.u32 p, index, 0;
    @p cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [extra, {96, 1}], [box];
    cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
    run, rows = Lowered("tensor copy", body, 1), [(0x01010101 * n,) for n in range(1, 33)]
    place = run.gpu.upload(bytes(WIDTH * HEIGHT))
    run(rows, run.gpu.upload(encode(shown, PACKED_FP4, place)[1]))
    data = run.gpu.download(place, WIDTH * HEIGHT)
    assert (box_of(data, 48, 1), data.count(0)) == (rows, WIDTH * HEIGHT - 128)


@pytest.mark.parametrize(("kind", "each"), [(PACKED_FP4, 2), (BYTES, 1)])
def test_a_replaced_size_counts_in_elements(shown, kind, each):
    replace = """@p tensormap.replace.tile.global_dim.global.b1024.b32 [extra], 0, i2;
    @p tensormap.replace.tile.global_dim.global.b1024.b32 [extra], 1, 5;
    @p tensormap.replace.tile.box_dim.global.b1024.b32 [extra], 0, i3;
    fence.proxy.tensormap::generic.release.gpu; bar.sync 0;
    fence.proxy.tensormap::generic.acquire.gpu [extra], 128;"""
    run = Lowered("tensormap.replace of a size", load_box(replace), 4, 1)
    data = random.Random(0).randbytes(WIDTH * HEIGHT)
    tensor_map = run.gpu.upload(encode(shown, kind, run.gpu.upload(data))[1])
    found = run([[32 * each, 1, 48 * each, 32 * each]] * 32, tensor_map)
    assert found == box_of(data, 32, 1, width=48)


def test_a_padded_tensor_map_is_refused_by_name(shown, capfd):
    assert encode(shown, PADDED_FP4, 0)[0] == 801
    assert "no rule lowers a tensor map of padded 4-bit" in capfd.readouterr().err


@pytest.mark.parametrize(
    "query",
    [
        "clusterlaunchcontrol.query_cancel.get_first_ctaid.v4.b32.b128 {i0, i1, i2, _}, answer;",
        "".join(
            f"clusterlaunchcontrol.query_cancel.get_first_ctaid::{axis}.b32.b128 i{n}, answer;"
            for n, axis in enumerate("xyz")
        ),
    ],
    ids=["vector", "each axis"],
)
def test_every_block_is_done_once_by_a_few_that_take_over(query):
    body = f""".shared .align 16 .b8 response[16]; .shared .align 8 .b64 barrier; .reg .b128 answer;
    mov.u32 i0, %ctaid.x; mov.u32 i1, %ctaid.y; mov.u32 i2, %ctaid.z; mov.u32 i3, 0;
    mov.u32 t3, %tid.x; setp.eq.u32 p, t3, 0; @p mbarrier.init.shared.b64 [barrier], 1;
    @p red.global.add.u32 [extra], 1;
    work: bar.sync 0; setp.eq.u32 p, t3, 0;
    mad.lo.u32 t0, i2, 8, i1; mad.lo.u32 t0, t0, 8, i0; mad.wide.u32 w0, t0, 4, extra;
    @p red.global.add.u32 [w0+4], 1;
    @p mbarrier.arrive.expect_tx.shared.b64 _, [barrier], 16;
    @p clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128
        [response], [barrier];
    {wait("i3")} xor.b32 i3, i3, 1; ld.shared.b128 answer, [response];
    clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 p, answer; @!p ret;
    {query} bra work;"""
    Lowered("query_cancel", body)
    run = Lowered("try_cancel", body)
    for x, y, z in ((1, 1, 1), (3, 1, 1), (5, 1, 1), (7, 3, 2), (1, 2, 8)):
        place = run.gpu.upload(bytes(4 * 513))
        run.gpu.launch(run.cubin, (0, 0, place), (x, y, z), threads=64)
        workers, *done = unpacked(run.gpu.download(place, 4 * 513))
        assert done == [n % 8 < x and n // 8 % 8 < y and n // 64 < z for n in range(512)]
        assert workers == min(x * y * z, 4)
