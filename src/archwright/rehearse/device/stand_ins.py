"""Compiles the libraries that stand in for NVIDIA's, against an environment's own headers."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from archwright.binary.elf import read_elf
from archwright.core import process, progress
from archwright.core.files import digest_of, tree_digest
from archwright.core.machine import Cpu
from archwright.core.models import Model, read_model
from archwright.rehearse.emulated import command_for
from archwright.store import cache
from archwright.toolchain.cuda_home import driver_functions, packaged_cuda

_NATIVE = Path(__file__).with_name("native")
_CORE = "libarchwright_gpu.so"
_CORE_SOURCES = ("channel.c", "device.c", "memory.c", "kernels.c")
_FLAGS = ("-shared", "-fPIC", "-O1", "-pipe", "-Wall", "-Werror")
_PER_THREAD = re.compile(r"_pt(sz|ds)$")
_RENAMED = re.compile(r"#\s*define\s+(cu[A-Z]\w+)\s+(?:__CUDA_API_PT\w\w\()?(cu[A-Z]\w+_v\d)")


class _Library(Model):
    name: str
    soname: str | None = None
    """Of a library that comes with the driver."""
    file: str | None = None
    """A pattern for a library that comes in a Python package."""
    bindings: tuple[str, ...] = ()
    """Python files that name the functions, where there is neither a library nor a header."""
    header: str | None = None
    """Has cuBLAS's version."""
    exports: re.Pattern[str] = re.compile(r"(?!_Z|_init|_fini|lib)\w+")
    sources: tuple[str, ...]
    harmless: re.Pattern[str]
    computes: re.Pattern[str] | None = None
    declined: re.Pattern[str] | None = None
    refusal: int = 801


class _Libraries(Model):
    libraries: tuple[_Library, ...]


@dataclass(frozen=True)
class StandIns:
    folder: Path
    include: Path
    """The CUDA headers that they were compiled against."""

    @property
    def libraries(self) -> list[Path]:
        """In the order in which they must be loaded."""
        return [self.folder / name for name in (self.folder / "order").read_text().split()]


def build_stand_ins(site: Path, compiler: Path, cpu: Cpu) -> StandIns:
    """One for each of NVIDIA's libraries in `site`, and for the driver's."""
    packages = sorted(path.name for path in site.glob("nvidia*.dist-info"))
    code = [tree_digest(_NATIVE), Path(__file__).read_text()]
    key = digest_of([*code, cpu, packages, compiler.resolve().name])[:16]
    folder = cache.ensure("stand-ins", key, partial(_build, site, compiler, cpu))
    return StandIns(folder, packaged_cuda(site) / "include")


def _build(site: Path, compiler: Path, cpu: Cpu, folder: Path) -> None:
    include = packaged_cuda(site) / "include"
    headers = [f"-isystem{path}" for path in (include, *sorted(site.glob("nvidia/[cn]*/include")))]
    common: list[str | Path] = [compiler, *_FLAGS, *headers, "-idirafter", _NATIVE]
    common += ["-Wl,-z,defs,-Bsymbolic,-rpath,$ORIGIN", "-pthread", "-L."]

    def link(soname: str, *arguments: str | Path) -> None:
        command = [*common, "-o", soname, f"-Wl,-soname,{soname}", *arguments, "-ldl"]
        process.run(command_for(cpu, command), cwd=folder)

    with progress.step("Compiling the virtual GPU's libraries"):
        link(_CORE, *(_NATIVE / name for name in _CORE_SOURCES))
        made = [_CORE]
        for library in read_model(_Libraries, _NATIVE / "libraries.toml").libraries:
            if real := _real_library(library, site, include):
                soname, functions, version = real
                needed = [f"-l:{name}" for name in made if name == _CORE or "cudart" in name]
                link(soname, *_inputs(library, functions, version, include, folder), *needed)
                made.append(soname)
    (folder / "libcuda.so").symlink_to("libcuda.so.1")
    (folder / "order").write_text("\n".join(made))


def _real_library(
    library: _Library, site: Path, include: Path
) -> tuple[str, list[str], str | None] | None:
    """Its soname, its functions and their symbol version; None if the environment lacks it."""
    if library.bindings:
        texts = (file.read_text() for name in library.bindings for file in site.glob(name))
        names = {name for text in texts for name in re.findall(r"[\"'](nvml[A-Z]\w+)[\"']", text)}
        return str(library.soname), sorted(names | {"nvmlInit_v2", "nvmlShutdown"}), None
    if library.soname:
        return library.soname, driver_functions(include), None
    for file in sorted(site.glob(str(library.file))):
        elf = read_elf(file)
        symbols = [symbol for symbol in elf.defined if library.exports.fullmatch(symbol.name)]
        return elf.soname or file.name, sorted({s.name for s in symbols}), symbols[0].version
    return None


def _inputs(
    library: _Library, functions: list[str], version: str | None, include: Path, folder: Path
) -> list[str | Path]:
    """The linker's arguments: our sources, and generated code for every other function."""
    sources = [_NATIVE / name for name in library.sources]
    written = "".join(source.read_text() for source in sources)
    renamed = dict(_RENAMED.findall((include / "cuda.h").read_text(errors="replace")))
    aliases = dict(_aliases(functions, renamed if "cuda.c" in library.sources else {}))
    forwarded = {name for name in functions if name.startswith("_cu") and f"{name}(" not in written}
    own = [name for name in functions if name not in aliases and name not in forwarded]
    stem = sources[0].stem
    (folder / f"{stem}_rest.c").write_text(
        "int gpu_missing(const char *); void gpu_tell(const char *, ...);\n"
        + "".join(
            f"__attribute__((weak)) int {name}(void) {{ {_body(library, name)} }}\n" for name in own
        )
        + "".join(_forwarder(name) for name in sorted(forwarded))
    )
    (folder / f"{stem}.ld").write_text("".join(f"{a} = {b};\n" for a, b in aliases.items()))
    (folder / f"{stem}.map").write_text(f"{version or ''} {{ global: *; }};\n")
    defines = []
    if library.header:
        text = (include / library.header).read_text(errors="replace")
        major, minor, patch = map(int, re.findall(r"define CUBLAS_VER_[MP]\w+ (\d+)", text))
        defines = [f"-DLIBRARY_VERSION={major * 10000 + minor * 100 + patch}"]
    driver = ["-l:libcuda.so.1"] if forwarded else []
    generated = [f"{stem}_rest.c", f"{stem}.ld", f"-Wl,--version-script={stem}.map"]
    return [*defines, *sources, *generated, *driver]


def _aliases(functions: list[str], renamed: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Per-thread variants, and old names, lead to the function that the header declares."""
    known = set(functions)
    for name in sorted(known | set(renamed)):
        plain = _PER_THREAD.sub("", name)
        plain = renamed.get(plain, plain)
        if plain != name and plain in known:
            yield name, plain


def _forwarder(name: str) -> str:
    """`_cudaX` is `cudaX` of another library, whatever its arguments."""
    return (
        f"void {name[1:]}(void);\n"
        f"static void *find{name}(void) {{ return {name[1:]}; }}\n"
        f'void {name}(void) __attribute__((ifunc("find{name}")));\n'
    )


def _body(library: _Library, name: str) -> str:
    if library.harmless.fullmatch(name):
        return "return 0;"
    if library.computes and library.computes.fullmatch(name):
        return f'gpu_tell("library {library.name}"); return 0;'
    if library.declined and library.declined.fullmatch(name):
        return f"return {library.refusal};"
    return f'gpu_missing("{name}"); return {library.refusal};'
