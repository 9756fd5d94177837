"""The compiler stage and its object cache, on a tiny workspace with the system's g++."""

import shutil
import subprocess
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from archwright.builder.compiling import UnitCompiler, first_error
from archwright.core.errors import ArchwrightError
from archwright.core.scheduler import Cost, Scheduler
from archwright.plan.configure import Workspace
from archwright.plan.unit import Unit
from archwright.sharing import read_settings, shared
from archwright.source import costs
from archwright.store import cache
from archwright.store.objects import read_depfile
from archwright.toolchain.install import Toolchain
from programs import need
from support.sharing import redis

RECIPE = SimpleNamespace(name="tiny", arch="12.1a", built_externals={})
SOURCE = '#include "my value.h"\nconst char* where = __FILE__;\nint value() { return VALUE; }\n'


@pytest.fixture
def build(tmp_path):
    """Compiles in a new folder each time; gives the object and whether a compiler ran."""
    folders = (tmp_path / f"work {number}" for number in range(99))

    def run(value="1", *flags, source=SOURCE):
        need("g++")
        root = next(folders)
        for name in ("src", "build", "tmp"):
            (root / name).mkdir(parents=True)
        (root / "src/a.cpp").write_text(source)
        (root / "src/my value.h").write_text(f"#define VALUE {value}\n")
        argv = (
            shutil.which("g++"),
            "-nostdinc",
            *flags,
            "-c",
            str(root / "src/a.cpp"),
            "-o",
            "a.o",
        )
        unit = Unit("a.cpp", "_C", root / "src/a.cpp", root / "build/a.o", argv, Cost(1, 10**8))
        tools = Toolchain(tmp_path / "tools", "x86_64", "x86_64")
        compiler = UnitCompiler(Workspace(RECIPE, None, tools, root, root, (unit,)), Scheduler(1))
        return compiler.compile_all([unit])[0].read_bytes(), bool(compiler.compiled)

    with cache.emptied("objects", "costs", "logs"):
        yield run


def test_another_folder_finds_the_object_that_it_would_have_made(build):
    first, _ = build()
    assert build() == (first, False)
    shutil.rmtree(cache.area("objects"))
    assert build() == (first, True)
    assert b"../src/a.cpp" in first


def test_a_changed_header_or_flag_compiles_again_and_both_results_stay(build):
    one, two, optimised = build("1"), build("2"), build("1", "-O2")
    assert [ran for _, ran in (one, two, optimised)] == [True] * 3
    assert len({one[0], two[0], optimised[0]}) == 3
    assert [build("1"), build("2")] == [(one[0], False), (two[0], False)]


@pytest.mark.parametrize(
    ("suffix", "content"),
    [(".o", b"\x7fELF"), (".o", None), (".json", b'{"obj'), (".json", b"[]"), (".json", b"\xff")],
)
def test_a_damaged_entry_is_made_again(build, suffix, content):
    first, _ = build()
    (file,) = cache.area("objects").glob(f"*/*{suffix}")
    file.unlink()
    if content:
        file.write_bytes(content)
    assert [build(), build()] == [(first, True), (first, False)]


def test_a_failure_shows_the_error_and_keeps_nothing(build):
    with pytest.raises(ArchwrightError, match=r"a\.cpp does not compile:\n.*error: 'oops' was not"):
        build("oops")
    assert list(cache.area("objects").iterdir()) == []


def test_the_shared_cache_takes_local_objects_and_tells_headers_apart(build, tmp_path):
    first, _ = build()
    with redis(tmp_path) as server:
        settings = read_settings(server.url, None, None)
        with shared(settings, Scheduler(1)):
            build()
        shutil.rmtree(cache.area("objects"))
        with shared(settings, Scheduler(1)):
            assert build() == (first, False)
            assert build("2")[1]
            with pytest.raises(ArchwrightError, match=r"absent\.h"):
                build(source='#include "absent.h"\n')
    assert build() == (first, False)


def test_costs_are_measured_and_outweigh_the_release(build, tmp_path):
    (tmp_path / "costs.toml").write_text('[files]\n"a.cpp" = [900, 9]\n"b.cu" = [7, 2]\n')
    costs.local_costs_path(RECIPE).write_text("damaged [")
    assert costs.known_costs(RECIPE, tmp_path)["a.cpp"].seconds == 900
    build()
    costs.remember(RECIPE, 'odd "näme" 🚀.cu', Cost(2.5, 10**9))
    known = costs.known_costs(RECIPE, tmp_path)
    assert known["a.cpp"].seconds < 900
    assert known['odd "näme" 🚀.cu'] == Cost(2.5, 10**9)
    assert costs.cost_of("b.cu", known).memory > known["b.cu"].memory == 2 * 10**9


def test_an_unknown_cutlass_file_is_taken_for_heavy():
    light, heavy = (costs.cost_of(name, {}) for name in ("norm.cu", "scaled_mm_sm130.cu"))
    assert heavy.memory > 4 * light.memory


names = st.text("ab/.-é #$\t'\"=", min_size=1, max_size=12)


@given(st.lists(names, max_size=6), st.sampled_from([" ", " \\\n ", " \\\n    "]), st.booleans())
def test_a_depfile_gives_back_its_names(files, gap, nvcc):
    escapes = str.maketrans({" ": "\\ ", "\t": "\\\t", "#": "\\#", "$": "$$"})
    rule = gap.join(["a\\ b.o :" if nvcc else "a\\ b.o:", *(n.translate(escapes) for n in files)])
    assert read_depfile(rule + "\n") == files


def test_gcc_writes_odd_names_as_we_read_them(tmp_path):
    need("g++")
    headers = ["a b.h", "#1.h", "$x.h", "back\\slash.h", "c:d.h", "é\u00a0.h"]
    for name in headers:
        (tmp_path / name).write_text(f"// {name}.\n")
    (tmp_path / "a.cpp").write_text("".join(f'#include "{name}"\n' for name in headers))
    rule = subprocess.check_output(["g++", "-MM", "a.cpp"], cwd=tmp_path, text=True)
    assert read_depfile(rule) == ["a.cpp", *headers]


@pytest.mark.parametrize(
    "line",
    [
        "a.cu(3): error: identifier is undefined",
        "a.cu(3): error #20054-D: dynamic initialization",
        "a.cpp:1:10: fatal error: x.h: No such file or directory",
        "nvcc fatal   : Unsupported gpu architecture 'compute_121a'",
        "ptxas a.ptx, line 9; error   : Feature not supported",
        "ld: a.o: multiple definition of `f()'",
        "a.cpp:(.text+0x5): undefined reference to `g()'",
    ],
)
def test_the_first_error_is_found_among_warnings(line):
    noise = ["g++ -Werror=return-type -c error.cpp", "a.h:2: warning: unused 'cuda_error'"] * 9
    output = "\n".join([*noise, line, *noise, "collect2: error: ld returned 1 exit status"])
    assert first_error(output).splitlines()[0] == line


def test_without_an_error_line_the_end_is_shown_and_long_lines_are_cut():
    shown = first_error("early\n" * 50 + "x" * 9000 + "\nSegmentation fault")
    assert shown.endswith("Segmentation fault")
    assert len(shown) < 500
