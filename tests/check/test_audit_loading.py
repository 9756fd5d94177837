"""What the audit says of loading: symbols, torch, CUDA, CPU and the system's runtimes."""

import platform
import shutil
import struct
import subprocess
import sys

import pytest

from support.auditing import audited, codes, finding
from support.cuda import Kernels, cuda_library, host_library
from support.wheels import make_wheel

CHECK = "namespace c10 { void check(int) %s }\n"
CALLS_CHECK = CHECK % ";" + "void op() { c10::check(1); }"
GATED = "namespace at { struct Tensor; } void cutlass_moe_mm_sm100(at::Tensor&, bool) %s\n"
CALLS_GATED = GATED % ";" + "void moe_mm(at::Tensor& t) { cutlass_moe_mm_sm100(t, true); }"
ORIGIN = "-Wl,-rpath,$ORIGIN"
OTHER_CPU = {"x86_64": "aarch64", "aarch64": "x86_64"}[platform.machine()]


def make_torch(folder, source=CHECK % "{}", version="2.14.0"):
    library = host_library(folder / "torch/lib/libtorch_cpu.so", source)
    (folder / "torch/version.py").write_text(f"__version__ = '{version}'\n")
    return library


def wheel_of(folder, source, *, needs=(), beside=(), flags=(), files=None, name="ext.so", **more):
    library = host_library(folder / name, source, needs=needs, flags=flags)
    members = {f"demo/{path.name}": path for path in (library, *beside)} | (files or {})
    return make_wheel(folder, members, **{"tag": f"cp38-abi3-linux_{platform.machine()}", **more})


@pytest.fixture(scope="module")
def torch(tmp_path_factory):
    return make_torch(tmp_path_factory.mktemp("site"))


@pytest.mark.parametrize("torch_at_hand", [True, False])
def test_a_function_that_was_gated_out_is_named(tmp_path, torch, torch_at_hand):
    libraries = [torch.parent] if torch_at_hand else []
    report = audited(wheel_of(tmp_path, CALLS_GATED, needs=[torch]), libraries=libraries)
    lost = finding(report, "undefined-symbol")
    assert lost.severity == "error"
    assert "cutlass_moe_mm_sm100(at::Tensor&, bool) [_Z20cutlass_moe_mm_sm100" in lost.message
    assert ("not available" in lost.message) is not torch_at_hand
    whole = wheel_of(tmp_path, CALLS_GATED + GATED % "{}", needs=[torch])
    assert codes(audited(whole, libraries=libraries)) == []


def test_a_sibling_supplies_a_symbol_only_if_it_is_loaded(tmp_path):
    helper = host_library(tmp_path / "libhelper.so", GATED % "{}")
    linked = wheel_of(tmp_path, CALLS_GATED, needs=[helper], beside=[helper], flags=[ORIGIN])
    assert audited(linked).findings == ()
    assert codes(audited(wheel_of(tmp_path, CALLS_GATED, beside=[helper]))) == ["undefined-symbol"]
    by_hand = {"demo/__init__.py": "CDLL(helper, RTLD_GLOBAL)"}
    report = audited(wheel_of(tmp_path, CALLS_GATED, beside=[helper], files=by_hand))
    assert codes(report, "error", "unchecked") == ["symbols-unchecked"]
    caller = host_library(tmp_path / "libcaller.so", CALLS_GATED)
    both = wheel_of(tmp_path, "", needs=[caller, helper], beside=[caller, helper], flags=[ORIGIN])
    assert audited(both).findings == ()


@pytest.mark.parametrize(
    ("flags", "place", "loads"),
    [
        ([], "libouter.so", False),
        (["-Wl,-rpath,/no/such/build"], "libouter.so", False),
        ([ORIGIN], "lib/libouter.so", False),
        ([ORIGIN, "-Wl,--enable-new-dtags"], "libouter.so", False),
        ([ORIGIN, "-Wl,--disable-new-dtags"], "libouter.so", True),
        ([ORIGIN, "-Wl,--disable-new-dtags"], "libouter.so.1", False),
        ([f"{ORIGIN}/../demo/lib:$ORIGIN", "-Wl,--disable-new-dtags"], "lib/libouter.so", True),
    ],
)
def test_bundled_libraries_are_found_as_the_loader_finds_them(tmp_path, flags, place, loads):
    inner = host_library(tmp_path / "libinner.so")
    files = {f"demo/{place}": host_library(tmp_path / "libouter.so", needs=[inner])}
    wheel = wheel_of(
        tmp_path, "", needs=[*files.values()], beside=[inner], flags=flags, files=files
    )
    site = tmp_path / "site"
    shutil.unpack_archive(wheel, site, "zip")
    load = [sys.executable, "-Ic", "import ctypes; ctypes.CDLL('demo/ext.so')"]
    assert (subprocess.run(load, cwd=site, capture_output=True).returncode == 0) is loads
    for target in (wheel, site):
        assert codes(audited(target)) == ([] if loads else ["library-not-found"])


def test_a_library_that_python_may_load_first_needs_no_rpath(tmp_path):
    helper = host_library(tmp_path / "libhelper.so")
    files = {"demo/__init__.py": "ctypes.CDLL(helper)"}
    report = audited(wheel_of(tmp_path, "", needs=[helper], beside=[helper], files=files))
    assert finding(report, "library-not-found").severity == "unchecked"


@pytest.mark.parametrize("source", [CALLS_GATED, 'extern "C" void lost(); void op() { lost(); }'])
def test_libnuma_explains_only_its_own_symbols(tmp_path, source):
    numa = host_library(tmp_path / "libnuma.so.1")
    assert codes(audited(wheel_of(tmp_path, source, needs=[numa]))) == ["undefined-symbol"]
    own = source.replace("lost", "numa_available").replace("cutlass_", "numa_")
    assert codes(audited(wheel_of(tmp_path, own, needs=[numa]))) == []


def test_a_library_named_for_a_torch_release_is_checked_unless_another_is_loaded(tmp_path, torch):
    lost = wheel_of(tmp_path, CALLS_GATED, needs=[torch], name="_C_torch214.so")
    assert codes(audited(lost)) == ["undefined-symbol"]
    fine = host_library(tmp_path / "fine.so", CALLS_CHECK, needs=[torch])
    stale = CALLS_CHECK.replace("(int)", "(long)")
    for name, other, expected in (("213", "214", []), ("214", "213", ["torch-abi"])):
        files = {f"demo/_C_torch{other}.so": fine}
        wheel = wheel_of(tmp_path, stale, needs=[torch], name=f"_C_torch{name}.so", files=files)
        assert codes(audited(wheel, libraries=[torch])) == expected


def test_a_symbol_of_an_unknown_library_that_is_not_at_hand_is_unchecked(tmp_path):
    helper = host_library(tmp_path / "libhelper.so", GATED % "{}")
    wheel = wheel_of(tmp_path, CALLS_GATED, needs=[helper])
    assert "libhelper.so (1)" in finding(audited(wheel), "symbols-unchecked").message
    assert audited(wheel, libraries=[helper]).findings == ()


def test_cublas_may_come_through_a_library_that_is_not_at_hand(tmp_path):
    nvrtc, through = (host_library(tmp_path / n) for n in ("libnvrtc.so.13", "libtorch_cuda.so"))
    source = 'extern "C" void cublasLtCreate(); void op() { cublasLtCreate(); }'
    wheel = wheel_of(tmp_path, source, needs=[nvrtc, through])
    assert codes(audited(wheel, libraries=[nvrtc]), "error", "unchecked") == ["symbols-unchecked"]
    assert codes(audited(wheel, libraries=[nvrtc, through])) == ["undefined-symbol"]


def test_weak_symbols_and_those_of_python_and_the_system_are_not_lost(tmp_path):
    source = """
        extern "C" { __attribute__((weak)) void maybe(); void PyErr_Clear(); double cbrt(double); }
        double op(double x) { maybe(); PyErr_Clear(); return cbrt(x); }
    """
    assert audited(wheel_of(tmp_path, source)).findings == ()


def test_many_undefined_symbols_are_summed_up(tmp_path):
    source = "".join(f"void lost{n}(); void op{n}() {{ lost{n}(); }}" for n in range(15))
    report = audited(wheel_of(tmp_path, source))
    assert len(report.findings) == 11
    assert "5 more undefined symbols" in report.findings[-1].message


def test_torchs_symbols_are_unchecked_without_torch(tmp_path, torch):
    wheel = wheel_of(tmp_path, CALLS_CHECK, needs=[torch], requires=["torch==2.14.0"])
    assert "torch (1)" in finding(audited(wheel), "symbols-unchecked").message
    assert audited(wheel, libraries=[torch.parents[2]]).findings == ()


def test_a_torch_abi_mismatch(tmp_path, torch):
    requires = ["torch==1.0; sys_platform == 'darwin'", "torch==2.14.0"]
    wheel = wheel_of(tmp_path, CALLS_CHECK, needs=[torch], requires=requires)
    later = make_torch(tmp_path, "namespace c10 { void check(long) {} }")
    packed = make_wheel(
        tmp_path, {"torch/lib/libtorch_cpu.so": later}, name="torch", version="2.15"
    )
    report = audited(wheel, libraries=[packed])
    assert (codes(report, "error"), codes(report, "warning")) == (["torch-abi"], ["torch-version"])
    mismatch = finding(report, "torch-abi")
    assert "torch 2.15 lacks 1 symbol that it needs: c10::check(int)" in mismatch.message
    assert "CXX11" not in mismatch.message
    assert "torch==2.14.0" in mismatch.fix


def test_the_other_string_abi_is_named(tmp_path):
    declared = "#include <bits/stringfwd.h>\nnamespace c10 { void fail(const std::string&) %s }\n"
    torch = make_torch(tmp_path, declared % "{}")
    source = "#define _GLIBCXX_USE_CXX11_ABI 0\n" + declared % ";"
    wheel = wheel_of(tmp_path, source + "void op(std::string& s) { c10::fail(s); }", needs=[torch])
    assert "CXX11_ABI" in finding(audited(wheel, libraries=[torch]), "torch-abi").message


def versioned(path, version, name="f"):
    """A library that defines one function under a symbol version."""
    path.parent.mkdir(exist_ok=True)
    path.with_name("versions").write_text(f"{version} {{ global: {name}; }};")
    script = f"-Wl,--version-script={path.with_name('versions')}"
    return host_library(path, f'extern "C" void {name}() {{}}', flags=[script, "-nostdlib"])


def needing(folder, soname, version, **options):
    supplier = versioned(folder / "new" / soname, version)
    return wheel_of(folder, 'extern "C" void f(); void g() { f(); }', needs=[supplier], **options)


def test_a_dependency_that_lacks_a_symbol_version(tmp_path):
    wheel = needing(tmp_path, "libdep.so.1", "DEP_2")
    old = versioned(tmp_path / "old/libdep.so.1", "DEP_1")
    assert codes(audited(wheel, libraries=[old])) == ["symbol-version"]
    assert codes(audited(wheel, libraries=[tmp_path / "new"])) == []


@pytest.mark.parametrize(
    ("soname", "version", "code"),
    [
        ("libm.so.6", "GLIBC_2.38", "glibc-too-old"),
        ("libstdc++.so.6", "GLIBCXX_3.4.32", "libstdcxx-too-old"),
    ],
)
def test_a_system_that_is_too_old(tmp_path, soname, version, code):
    wheel = needing(tmp_path, soname, version)
    report = audited(wheel, glibc=(2, 35))
    assert codes(report) == [code]
    assert version in finding(report, code).message
    assert audited(wheel, glibc=(2, 39)).findings == ()
    assert codes(audited(wheel, "h100"), "error", "unchecked") == ["system-unchecked"]


def test_an_environments_own_libstdcxx_counts(tmp_path):
    wheel = needing(tmp_path, "libstdc++.so.6", "GLIBCXX_3.4.32")
    old = versioned(tmp_path / "old/libstdc++.so.6", "GLIBCXX_3.4.26")
    assert codes(audited(wheel, glibc=(2, 35), libraries=[tmp_path / "new"])) == []
    assert codes(audited(wheel, glibc=(2, 39), libraries=[old])) == ["libstdcxx-too-old"]
    compilers_own = versioned(tmp_path / "old/sysroot/libstdc++.so.6", "GLIBCXX_3.4.19")
    old.unlink()
    assert codes(audited(wheel, glibc=(2, 39), libraries=[compilers_own.parents[1]])) == []


def test_this_machines_own_runtimes(tmp_path):
    for version, expected in (("GLIBC_2.17", []), ("GLIBC_2.99", ["glibc-too-old"])):
        report = audited(needing(tmp_path, "libm.so.6", version), this_system=True)
        assert codes(report, "error", "unchecked") == expected


def test_a_tag_that_promises_too_much(tmp_path):
    tag = f"cp38-abi3-manylinux_2_28_{platform.machine()}"
    assert codes(audited(needing(tmp_path, "libm.so.6", "GLIBC_2.38", tag=tag))) == ["wrong-tag"]
    assert codes(audited(needing(tmp_path, "libm.so.6", "GLIBC_2.28", tag=tag))) == []


@pytest.mark.parametrize(("major", "expected"), [(12, ["cuda-major"]), (13, [])])
def test_torch_for_another_cuda(tmp_path, major, expected):
    torch = make_torch(tmp_path / "site")
    runtime = host_library(tmp_path / f"libcudart.so.{major}")
    host_library(torch.with_name("libc10_cuda.so"), needs=[runtime])
    library = cuda_library(tmp_path / "ext.so", Kernels("sm_120f"), needs=[torch])
    assert codes(audited(library, libraries=[tmp_path / "site"])) == expected


def test_the_wrong_cpu(tmp_path):
    wheel = wheel_of(tmp_path, "")
    assert codes(audited(wheel)) == []
    assert OTHER_CPU in finding(audited(wheel, cpu=OTHER_CPU), "wrong-cpu").fix
    mistagged = wheel_of(tmp_path, "", tag=f"cp38-abi3-linux_{OTHER_CPU}")
    assert "is tagged" in finding(audited(mistagged), "wrong-cpu").message


@pytest.mark.parametrize(
    ("tag", "member", "code"),
    [
        ("win_amd64", "ext.pyd", "wrong-platform"),
        ("macosx_14_0_arm64", "ext.so", "wrong-platform"),
        ("musllinux_1_2_{}", "ext.so", "wrong-platform"),
        ("manylinux_2_28_ppc64le", "ext.py", "wrong-cpu"),
        ("manylinux_2_41_{}", "ext.py", "glibc-too-old"),
        ("manylinux2014_{0}.manylinux_2_41_{0}", "ext.py", None),
    ],
)
def test_a_wheel_that_does_not_install(tmp_path, tag, member, code):
    files = {f"demo/{member}": "not ELF", "demo/kernel.cu": ""}
    wheel = make_wheel(tmp_path, files, tag=f"cp38-abi3-{tag.format(platform.machine())}")
    assert codes(audited(wheel, glibc=(2, 35))) == ([code] if code else [])


def test_a_library_for_musl(tmp_path):
    musl = host_library(tmp_path / "libc.musl-aarch64.so.1")
    assert codes(audited(wheel_of(tmp_path, "", needs=[musl]))) == ["wrong-platform"]


@pytest.mark.parametrize(("function", "severity"), [("helper", "warning"), ("PyInit_ext", "error")])
def test_a_wheel_for_any_cpu_may_carry_a_helper_for_one(tmp_path, function, severity):
    source, files = f'extern "C" void {function}() {{}}', {"demo/__init__.py": "", "demo/k.cu": ""}
    wheel = wheel_of(tmp_path, source, files=files, tag="py3-none-any")
    report = audited(wheel, cpu=OTHER_CPU)
    assert (finding(report, "wrong-cpu").severity, report.ok) == (severity, severity == "warning")


def test_one_library_for_another_cpu(tmp_path):
    data = bytearray(host_library(tmp_path / "a.so").read_bytes())
    members = {"demo/a.so": bytes(data), "demo/b.so": bytes(data)}
    struct.pack_into("<H", data, 18, 21)
    report = audited(make_wheel(tmp_path, {**members, "demo/c.so": bytes(data)}))
    assert "demo/c.so (ppc64le)" in finding(report, "wrong-cpu").message


def test_a_library_without_sections_is_not_passed(tmp_path):
    library = host_library(tmp_path / "a.so")
    data = bytearray(library.read_bytes())
    struct.pack_into("<Q", data, 40, 0)
    library.write_bytes(data)
    assert codes(audited(library), "unchecked") == ["unreadable-library"]
