import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from archwright.binary.ptx_reader import ptx_kernels
from archwright.binary.reading import FormatError
from archwright.gpu.hardware import find_hardware
from archwright.lowering import shown_gpu
from archwright.lowering.rewriting import lower_ptx, refusal
from archwright.lowering.rules import RULES
from archwright.lowering.syntax import Instruction, elements, instructions, masked, split
from support.cuda import cuda_home, cuda_tool, run
from support.hopper import assembled, kernel

NAMES = st.from_regex(r"%[a-z]{1,2}[0-9]{1,2}|-?[0-9]{1,3}|_|0f3F800000", fullmatch=True)
OPERANDS = st.recursive(
    NAMES,
    lambda inner: st.builds(
        lambda ends, items: ends[0] + ",".join(items) + ends[1],
        st.sampled_from(["{}", "[]"]),
        st.lists(inner, min_size=1, max_size=3),
    ),
    max_leaves=6,
)
DECOY = "add.rn.f32x2 a, b, c;"
GAPS = st.lists(st.sampled_from([" ", "\t", "\n", "\r\n", f"// {DECOY} {{\n", f"/* ;\n{DECOY} */"]))
UNTOUCHED = st.sampled_from(
    [
        *("add.rn.f32 t0, t1, t2;", "min.f32 t0, t1, t2;", "ld.global.v4.u32 {a,b,c,d}, [x];"),
        *("cvt.rn.satfinite.e4m3x2.f32 h0, t0, t1;", f'.pragma "{DECOY}";', ".loc 1 2 3\n"),
        *("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {a}, {b}, {c}, {d};", "{ }"),
        *("my_add.rn.f32x2 a, b, c;", "$L__BB0_1:", "@p bra $L__BB0_1;", "// é\n"),
    ]
)


@given(st.lists(OPERANDS, min_size=1, max_size=5), st.sampled_from(["", "%p1", "!p"]), st.data())
def test_an_instruction_is_read_whatever_lies_between_its_words(operands, guard, data):
    def gap():
        return "".join(data.draw(GAPS))

    spaced = re.sub(r"[][{},]", lambda sign: gap() + sign[0] + gap(), ",".join(operands))
    statement = (f"@{guard} {gap()}" if guard else "") + f"add.rn.f32x2 {gap()}{spaced};"
    before = gap() + data.draw(st.sampled_from(["", "{", "ret;", "label:"]))
    found = list(instructions(masked(before + statement + gap()), r"add\.rn\.f32x2"))
    parts = Instruction("add.rn.f32x2", tuple(operands), guard)
    assert found == [(len(before), len(before + statement), parts)]


@given(st.lists(OPERANDS, min_size=1, max_size=5))
def test_a_vector_gives_back_its_elements(items):
    assert elements("{" + ", ".join(items) + "}") == split(" , ".join(items)) == tuple(items)


@given(st.lists(st.tuples(UNTOUCHED, GAPS.map("".join)).map(" ".join)))
def test_what_hopper_has_is_left_byte_for_byte(statements):
    text = kernel("".join(statements)).encode()
    lowered = lower_ptx(text)
    assert (lowered.text, lowered.rules) == (text.replace(b"sm_121a", b"sm_90a"), {})


@given(st.lists(st.one_of(UNTOUCHED, st.just("@p fma.rn.f32x2\n w0, w1, // ;\n w2, w3;"))))
def test_lowering_keeps_lines_and_parameters(statements):
    text = kernel(" ".join(statements)).encode()
    lowered = lower_ptx(text)
    assert lowered.text.count(b"\n") == text.count(b"\n")
    assert sum(lowered.rules.values()) == text.count(b"fma.rn")
    assert ptx_kernels(lowered.text)["test"].parameter_sizes == (8, 8, 8)


@given(
    st.sampled_from(
        [
            *("mma.kind::mxf4.m16n8k64.block_scale.f32.e2m1.e2m1.f32.ue8m0", "st.v8.b32"),
            *("mma.kind::f8f6f4.m16n8k32.f32.e2m1.e4m3.f32", "cvt.rn.satfinite.e2m1x2.f32"),
            *("cp.async.bulk.tensor.2d", "tensormap.replace.tile.box_dim.b32", "max.f32"),
            *("clusterlaunchcontrol.query_cancel.x", "clusterlaunchcontrol.try_cancel.x"),
        ]
    ),
    st.text(' ,;{}[]+a1_%"/*\n\0é', max_size=30),
)
def test_broken_text_is_lowered_or_refused_clearly(opcode, rest):
    try:
        lowered = lower_ptx(kernel(f"{opcode} {rest}").encode())
    except FormatError:
        return
    assert b".target sm_90a" in lowered.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "names no target"),
        (".target sm_100a", "PTX for sm_100a cannot be lowered"),
        (kernel("mov.b32 %_rt, 0;"), "the name %_rt"),
        (kernel("cvt.rn.f16x2.e2m1x2 o0;"), "cvt.rn.f16x2.e2m1x2 has unexpected operands"),
        (".target sm_120 add.f32x2 a, b", "no closing semicolon"),
    ],
)
def test_unusable_ptx_is_refused(text, message):
    with pytest.raises(FormatError, match=message):
        lower_ptx(text.encode())


@pytest.mark.parametrize(
    "statement",
    [
        "cvt.rn.satfinite.e2m3x2.f32 h0, i0, i1;",
        "cvt.rn.satfinite.relu.e2m1x2.f32 byte, i0, i1;",
        "ldmatrix.sync.aligned.m8n16.x1.shared.b8x16.b4x16_p64 {o0}, [t0];",
        "ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8 {o0, o1}, [t0];",
        "tensormap.replace.tile.elemtype.global.b1024.b32 [extra], 13;",
        "mma.sync.aligned.m16n8k32.row.col.kind::f8f6f4.f16.e2m1.e2m1.f16\n"
        "{o0, o1}, {i0, i1, i2, i3}, {i4, i5}, {i6, i7};",
    ],
)
def test_an_instruction_with_no_rule_is_named(tmp_path, statement):
    text = kernel(f"add.rn.f32x2\nw0, w1, w2;\n@p {statement}")
    assembled(text, "sm_121a")
    (tmp_path / "a.ptx").write_bytes(lower_ptx(text.encode()).text)
    argv = [cuda_tool("ptxas"), "-arch=sm_90a", "a.ptx"]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    assert refusal(text.encode(), done.stderr) == f"no rule lowers {statement.split()[0]}"


def test_launch_control_outside_a_kernel_has_no_rule():
    request = "clusterlaunchcontrol.try_cancel.async.mbarrier::complete_tx::bytes.b128 [a], [b];"
    assert lower_ptx(f"{kernel('')} .func ask() {{ {request} }}".encode()).rules == {}


def test_every_rule_has_a_test_on_the_gpu():
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    assert [rule.name for rule in RULES if f'"{rule.name}",' not in tests] == []


def test_a_kernel_that_asks_for_its_multiprocessor_is_refused_unless_it_has_room():
    """It would write past a buffer that has a place for each of GB10's."""
    ptx = kernel("mov.u32 o0, %smid;").encode()
    with pytest.raises(FormatError, match="no rule lowers %smid"):
        lower_ptx(ptx)
    assert b"%smid" in lower_ptx(ptx.replace(b".entry test", b".entry flashinfergdn_kernels")).text


def test_the_shown_gpu_uses_cudas_own_numbers(tmp_path):
    fields = {
        "ComputeCapabilityMajor": "major",
        "ComputeCapabilityMinor": "minor",
        "MultiProcessorCount": "multiProcessorCount",
        "MaxThreadsPerMultiProcessor": "maxThreadsPerMultiProcessor",
        "MaxSharedMemoryPerMultiprocessor": "sharedMemPerMultiprocessor",
        "MaxSharedMemoryPerBlockOptin": "sharedMemPerBlockOptin",
    }
    constants = {
        "INVALID_VALUE": "cudaErrorInvalidValue",
        "NOT_SUPPORTED": "CUDA_ERROR_NOT_SUPPORTED",
        "DYNAMIC_SHARED_BYTES": "cudaFuncAttributeMaxDynamicSharedMemorySize",
        "PTX_VERSION_OFFSET": "offsetof(struct cudaFuncAttributes, ptxVersion)",
        "BYTES": "CU_TENSOR_MAP_DATA_TYPE_UINT8",
        "PACKED_FP4": "CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN8B",
        "PADDED_FP4": "CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B",
        "PADDED_FP6": "CU_TENSOR_MAP_DATA_TYPE_16U6_ALIGN16B",
    }
    for n, (attribute, field) in enumerate(fields.items()):
        constants[f"SHOWN[{n}].attribute"] = f"cudaDevAttr{attribute}"
        constants[f"SHOWN[{n}].offset"] = f"offsetof(struct cudaDeviceProp, {field})"

    def printed(headers, values):
        lines = "".join(f'printf("%d ", (int){value});' for value in values)
        includes = "".join(f'#include "{header}"\n' for header in (*headers, "stdio.h", "stddef.h"))
        (tmp_path / "a.c").write_text(f"{includes}int main() {{ {lines} }}")
        flags = [f"-I{cuda_home()}/include", *shown_gpu.definitions(find_hardware("gb10"))]
        run("gcc", *flags, tmp_path / "a.c", "-o", tmp_path / "a", "-ldl")
        return run(tmp_path / "a")

    theirs = printed(["cuda.h", "cuda_runtime_api.h"], constants.values())
    assert printed([shown_gpu.SOURCE], constants) == theirs
