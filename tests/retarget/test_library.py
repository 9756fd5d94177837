import struct
from dataclasses import replace

import pytest
from elftools.elf.elffile import ELFFile

from archwright.binary import fatbin
from archwright.binary.reading import FormatError
from archwright.core.errors import CommandError, InputError
from archwright.core.files import remove
from archwright.core.scheduler import Scheduler
from archwright.gpu.arch import parse_arch
from archwright.retarget import retarget_library
from archwright.retarget.assembler import toolkit_for
from archwright.store.kept_ptx import find_ptx
from support.cuda import Kernels, cuda_library, cuda_tool, host_library, run
from support.retargeting import (
    FOREIGN,
    MIXED,
    PTX_ONLY,
    ROOMY,
    cubins,
    listed_by_cuobjdump,
    local_assembler,
    registered_modules,
    watched_library,
)

pytestmark = pytest.mark.usefixtures("empty_cache")


def retarget(source, arch="12.1a", *, to="out.so", assembler=None, scheduler=None, **options):
    destination = source.parent / to
    result = retarget_library(
        source,
        destination,
        parse_arch(arch),
        assembler or local_assembler(),
        scheduler or Scheduler(2),
        **options,
    )
    return destination, result


def stored_modules(path):
    data = path.read_bytes()
    return [data[each.offset : each.offset + each.size] for each in fatbin.read_modules(path)]


def layout(path):
    with path.open("rb") as stream:
        section = ELFFile(stream).get_section_by_name(".nv_fatbin")
        return section["sh_addr"], [module.offset for module in fatbin.read_modules(path)]


def test_only_machine_code_for_the_gpu_is_left(tmp_path):
    source = watched_library(tmp_path / "a.so", ROOMY, MIXED, FOREIGN)
    before = source.read_bytes()
    result, done = retarget(source)
    assert (done.changed, done.runs) == (True, True)
    assert done.fates == ("assembled", "native", "foreign")
    assert listed_by_cuobjdump(result) == ["sm_121a.cubin", "sm_120.cubin"]
    assert cubins(result)[1] in cubins(source)
    assert layout(result) == layout(source)
    assert registered_modules(result) == stored_modules(result)
    assert source.read_bytes() == before


def test_the_machine_code_is_what_ptxas_makes(tmp_path):
    source = cuda_library(tmp_path / "a.so", PTX_ONLY)
    (tmp_path / "own.ptx").write_bytes(cubins(source)[0])
    run(cuda_tool("ptxas"), "-arch=sm_121a", "-m64", tmp_path / "own.ptx", "-o", tmp_path / "own")
    assert cubins(retarget(source)[0]) == [(tmp_path / "own").read_bytes()]


def test_the_ptx_is_kept_even_when_the_machine_code_was_cached(tmp_path, empty_cache):
    source = cuda_library(tmp_path / "a.so", PTX_ONLY)
    retarget(source)
    remove(empty_cache / "ptx")
    result, done = retarget(source, to="again.so")
    assert (done.cached, [find_ptx(code) for code in cubins(result)]) == (1, cubins(source))


def test_a_grown_module_takes_the_room_that_others_gave_up(tmp_path):
    source = watched_library(tmp_path / "a.so", PTX_ONLY, ROOMY)
    result, _ = retarget(source)
    assert len(stored_modules(result)[0]) > len(stored_modules(source)[0])
    assert layout(result)[0] == layout(source)[0]
    assert result.stat().st_size == source.stat().st_size
    assert registered_modules(result) == stored_modules(result)
    assert listed_by_cuobjdump(result) == ["sm_121a.cubin"] * 2


@pytest.mark.parametrize("flags", [(), ("-Wl,-z,pack-relative-relocs",), ("-s", "-fuse-ld=bfd")])
def test_modules_that_outgrow_the_section_move_to_a_new_segment(tmp_path, flags):
    second = Kernels("compute_80", "left")
    source = watched_library(tmp_path / "a.so", PTX_ONLY, second, flags=flags)
    result, _ = retarget(source)
    assert layout(result)[0] > layout(source)[0]
    assert registered_modules(result) == stored_modules(result)
    assert listed_by_cuobjdump(result) == ["sm_121a.cubin"] * 2


def test_a_grown_module_without_a_wrapper_is_refused(tmp_path):
    source = cuda_library(tmp_path / "a.so", PTX_ONLY)
    source.write_bytes(source.read_bytes().replace(b".nvFatBinSegment", b".somewhere_else_"))
    with pytest.raises(FormatError, match=r"a\.so: a module grew"):
        retarget(source)
    assert {path.name for path in tmp_path.iterdir()} == {"a.so", "cache"}


def test_a_pruned_module_is_the_empty_container_that_fatbinary_writes(tmp_path):
    source = watched_library(tmp_path / "a.so", ROOMY, MIXED)
    scheduler = Scheduler(2)
    result, done = retarget(
        source, scheduler=scheduler, keep=lambda names: "_Z4leftPf" not in names
    )
    run(cuda_tool("fatbinary"), "-64", f"--create={tmp_path / 'empty'}")
    assert done.fates == ("pruned", "native")
    assert registered_modules(result)[0] == (tmp_path / "empty").read_bytes()
    assert not scheduler.measured


def test_an_unreachable_kernel_keeps_its_name_and_loses_its_body(tmp_path):
    source = cuda_library(tmp_path / "a.so", ROOMY)
    whole, _ = retarget(source)
    cut, done = retarget(source, to="cut.so", reaches=lambda name: "left" not in name)
    assert done.cached == 0

    def code(path, kernel):
        (tmp_path / "cubin").write_bytes(cubins(path)[0])
        with (tmp_path / "cubin").open("rb") as stream:
            return ELFFile(stream).get_section_by_name(f".text.{kernel}").data()

    assert code(cut, "_Z5rightPf") == code(whole, "_Z5rightPf")
    assert code(cut, "_Z4leftPf") != code(whole, "_Z4leftPf")


def test_a_library_for_other_gpus_does_not_run(tmp_path):
    _, done = retarget(cuda_library(tmp_path / "a.so", FOREIGN))
    assert (done.changed, done.runs) == (True, False)


def test_a_family_gets_no_code_that_is_for_one_of_its_members(tmp_path):
    source = cuda_library(tmp_path / "a.so", Kernels("sm_120a compute_80"))
    assert retarget(source, "12.0a")[1].fates == ("native",)
    result, _ = retarget(source, "12.0f")
    assert str(fatbin.read_modules(result)[0].images[0].arch) == "12.0f"


def test_nothing_to_do_is_no_change(tmp_path):
    once, _ = retarget(cuda_library(tmp_path / "a.so", ROOMY, FOREIGN))
    for source in (once, host_library(tmp_path / "plain.so")):
        result, done = retarget(source, to="again.so")
        assert not done.changed
        assert result.read_bytes() == source.read_bytes()


def test_the_source_is_never_the_destination(tmp_path):
    source = cuda_library(tmp_path / "a.so", ROOMY)
    with pytest.raises(InputError, match="onto itself"):
        retarget(source, to="a.so")


def test_the_cache_goes_by_content_version_and_architecture(tmp_path):
    retarget(cuda_library(tmp_path / "a.so", ROOMY))
    other = cuda_library(tmp_path / "next-release" / "b.so", MIXED, ROOMY)
    absent = replace(local_assembler(), ptxas=tmp_path / "gone")
    assert retarget(other, assembler=absent)[1].cached == 1
    assert retarget(other, assembler=replace(local_assembler(), version="99"))[1].cached == 0
    assert retarget(other, "11.0a")[1].cached == 0


def test_the_bytes_depend_on_neither_the_cache_nor_its_place(tmp_path, empty_cache, monkeypatch):
    source = cuda_library(tmp_path / "a.so", PTX_ONLY)
    expected = retarget(source)[0].read_bytes()
    (entry,) = (empty_cache / "retarget").iterdir()
    entry.write_bytes(entry.read_bytes()[:-8] + b"damaged!")
    result, done = retarget(source)
    assert (result.read_bytes(), done.cached) == (expected, 0)
    monkeypatch.setenv("ARCHWRIGHT_CACHE", str(tmp_path / "some other place"))
    assert retarget(source, scheduler=Scheduler(1))[0].read_bytes() == expected


def library_from_ptx(folder, text, *options):
    """A bare module, which the readers take in place of a library."""
    (folder / "in.ptx").write_text(f".version 9.0\n.target sm_80\n.address_size 64\n{text}\n")
    image = f"--image3=kind=ptx,sm=80,file={folder / 'in.ptx'}"
    padding = f"--ident={'x' * 3000}"
    run(cuda_tool("fatbinary"), "-64", f"--create={folder / 'in'}", padding, *options, image)
    return folder / "in"


def test_options_recorded_with_the_ptx_reach_ptxas(tmp_path):
    source = library_from_ptx(tmp_path, ".entry k() { ret; }", "--cmdline=-maxrregcount=32 ")
    assert b"maxrregcount 32" in cubins(retarget(source)[0])[0]


def test_a_recorded_option_cannot_name_a_path(tmp_path):
    source = library_from_ptx(tmp_path, ".entry k() { ret; }", f"--cmdline=-o {tmp_path}/x")
    with pytest.raises(FormatError, match="not passed on"):
        retarget(source)


def test_a_failure_names_the_module_and_leaves_nothing(tmp_path, empty_cache):
    source = library_from_ptx(tmp_path, ".entry k() { nonsense; }")
    with pytest.raises(CommandError, match=r"(?s)cannot assemble in, module 1 for 12\.1a.*line 4"):
        retarget(source)
    assert not (tmp_path / "out.so").exists()
    assert not list((empty_cache / "retarget").iterdir())


def test_code_of_an_unknown_kind_is_refused(tmp_path):
    source = cuda_library(tmp_path / "a.so", ROOMY)
    data = bytearray(source.read_bytes())
    struct.pack_into("<H", data, fatbin.read_modules(source)[0].images[0].offset, 77)
    source.write_bytes(data)
    with pytest.raises(FormatError, match="unknown kind"):
        retarget(source)


@pytest.mark.parametrize(
    ("ptx", "arch", "first"),
    [
        ((9, 2), "12.1a", "nvidia-cuda-nvcc==13.2.*"),
        ((9, 0), "9.0a", "nvidia-cuda-nvcc==13.0.*"),
        ((8, 7), "12.1a", "nvidia-cuda-nvcc-cu12==12.9.*"),
        ((8, 7), "11.0a", "nvidia-cuda-nvcc==13.0.*"),
    ],
)
def test_the_toolkit_follows_from_the_ptx(ptx, arch, first):
    assert toolkit_for(ptx, parse_arch(arch))[0] == first
