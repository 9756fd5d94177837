import io
import struct
from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from archwright.binary.fatbin import kernel_names, read_modules, read_payload
from archwright.binary.placement import place
from archwright.binary.reading import FormatError
from archwright.gpu.catalog import find_driver
from support.cuda import Kernels, cuda_library, cuda_tool, host_library, run
from support.cuobjdump import as_cuobjdump_shows, images_of

MODULES = [
    Kernels("sm_121a sm_90a compute_80", "a::one two"),
    Kernels("sm_120f compute_120f", "three", "lz4"),
    Kernels("sm_120a sm_80 compute_90a", "four", "none"),
]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return cuda_library(tmp_path_factory.mktemp("fatbin") / "libkernels.so", *MODULES)


@pytest.fixture(scope="module")
def containers(library):
    data = library.read_bytes()
    return [data[module.offset : module.offset + module.size] for module in read_modules(library)]


def test_images_agree_with_cuobjdump(library):
    images = [image for module in read_modules(library) for image in module.images]
    assert len(images) == 8
    assert list(map(as_cuobjdump_shows, images)) == images_of(library)


def test_each_source_file_is_a_module_with_the_code_that_was_asked_for(library):
    for module, kernels in zip(read_modules(library), MODULES, strict=True):
        prefixes = {"sass": "sm", "ptx": "compute"}
        found = {image.arch.sm.replace("sm", prefixes[image.kind]) for image in module.images}
        assert found == set(kernels.codes.split())
        assert {image.compression for image in module.images} == {kernels.compression}


def test_payloads_are_the_cubins_that_cuobjdump_extracts(library, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(cuda_tool("cuobjdump"), "-xelf", "all", library)
    images = [image for module in read_modules(library) for image in module.images]
    with library.open("rb") as stream:
        ours = {read_payload(stream, image) for image in images if image.kind == "sass"}
    assert ours == {path.read_bytes() for path in tmp_path.glob("*.cubin")}


def test_ptx_and_machine_code_name_the_same_kernels(library):
    expected = [["_Z3twoPf", "_ZN1a3oneEPf"], ["_Z5threePf"], ["_Z4fourPf"]]
    with library.open("rb") as stream:
        for module, names in zip(read_modules(stream), expected, strict=True):
            assert all(kernel_names(stream, image) == names for image in module.images)


@pytest.mark.parametrize(
    ("capability", "driver", "states"),
    [
        ((12, 1), 580, ["native", "native", "absent"]),
        ((12, 0), 580, ["jit", "native", "native"]),
        ((12, 0), 575, ["refused", "native", "native"]),
        ((9, 0), 580, ["native", "absent", "jit"]),
        ((8, 9), 580, ["jit", "absent", "native"]),
        ((7, 5), 580, ["absent", "absent", "absent"]),
    ],
)
def test_placement(library, capability, driver, states):
    placed = [place(module, capability, find_driver(driver)) for module in read_modules(library)]
    assert [placement.state for placement in placed] == states


def test_a_library_without_gpu_code_has_no_modules(tmp_path):
    assert read_modules(host_library(tmp_path / "libplain.so")) == []


def test_zeros_may_separate_modules(containers):
    modules = read_modules(io.BytesIO(containers[0] + bytes(3_000_000) + containers[1] + bytes(8)))
    assert [module.offset for module in modules] == [0, len(containers[0]) + 3_000_000]


def test_anything_else_between_modules_is_refused(containers):
    with pytest.raises(FormatError, match="unrecognised GPU module"):
        read_modules(io.BytesIO(containers[0] + b"not a module, this one"))


def test_a_truncated_module_is_refused(containers):
    with pytest.raises(FormatError, match="truncated"):
        read_modules(io.BytesIO(containers[0][:-8]))


def test_an_image_of_an_unknown_kind_never_counts_as_code(containers):
    data = bytearray(containers[1])
    for image in read_modules(io.BytesIO(data))[0].images:
        struct.pack_into("<H", data, image.offset, 0x40)
    (module,) = read_modules(io.BytesIO(data))
    assert place(module, (12, 1), find_driver(580)).state == "absent"


@pytest.mark.parametrize("index", [0, 1], ids=["zstd", "lz4"])
@pytest.mark.parametrize("size", [10, 1 << 29, 1 << 40])
def test_a_payload_that_lies_about_its_size_is_refused(containers, index, size):
    stream = io.BytesIO(containers[index])
    image = read_modules(stream)[0].images[0]
    with pytest.raises(FormatError, match=r"expand|decompressed"):
        read_payload(stream, replace(image, plain_size=size))


@settings(max_examples=300)
@given(st.data())
def test_damage_gives_a_result_or_a_format_error(containers, data):
    damaged = bytearray(data.draw(st.sampled_from(containers)))
    places = st.integers(4, 120) | st.integers(4, len(damaged) - 1)
    for position, value in data.draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=6)):
        damaged[position] = value
    stream = io.BytesIO(damaged)
    with suppress(FormatError):
        for module in read_modules(stream):
            assert module.offset + module.size <= len(damaged)
            for image in module.images:
                assert image.offset + image.size <= module.offset + module.size
                kernel_names(stream, image)
