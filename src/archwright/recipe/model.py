"""The recipe: everything that is chosen about a build. One model gives parser and schema."""

from pathlib import PurePosixPath
from typing import Annotated, Literal

from packaging.requirements import Requirement
from packaging.version import Version
from pydantic import AfterValidator, BeforeValidator, Field

from archwright.core.errors import InputError
from archwright.core.machine import Cpu, parse_cpu
from archwright.core.models import Model
from archwright.gpu.arch import Arch, parse_arch


def _arch(text: str) -> str:
    try:
        return str(parse_arch(text))
    except InputError as error:
        raise ValueError(error.message) from None


def _cpu(text: object) -> Cpu:
    try:
        return parse_cpu(str(text))
    except InputError as error:
        raise ValueError(f"{error.message}. {error.fix}") from None


def _version(text: str) -> str:
    return str(Version(text))


def _requirement(text: str) -> str:
    if Requirement(text).url:
        raise ValueError("a requirement cannot be an address; name an index instead")
    return text


def _inside(text: str) -> str:
    path = PurePosixPath(text)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError("must be a relative path without '..'")
    return text


AnyCpu = Annotated[Cpu, BeforeValidator(_cpu)]
VersionText = Annotated[str, AfterValidator(_version)]
MinorVersion = Annotated[str, Field(pattern=r"^\d+\.\d+$")]
RequirementText = Annotated[str, AfterValidator(_requirement)]
InnerPath = Annotated[str, AfterValidator(_inside)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.+-]*$")]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class Compiler(Model):
    gcc: dict[AnyCpu, VersionText]
    """The version of conda-forge's GCC for each CPU that the build can run on."""
    glibc: MinorVersion = "2.28"
    """The glibc to link against, which is the oldest that the wheel runs on."""


class Packages(Model):
    cuda: tuple[Name, ...] = ()
    """Extras of NVIDIA's `cuda-toolkit` package that make up the build's CUDA home."""
    build: tuple[RequirementText, ...] = ()
    """What the build host needs beside torch and CUDA."""
    assembler: RequirementText | None = None
    """The package with the ptxas of the toolkit that made the official wheel."""
    runtime: tuple[RequirementText, ...] = ()
    """What to install beside the engine's own requirements."""
    runtime_conda: tuple[str, ...] = ()
    """conda-forge packages of the run-time environment, beside Python."""
    runtime_compiler: bool = True
    """Whether the run-time environment gets GCC, for kernels that are compiled at first use."""
    runtime_glibc: MinorVersion = "2.35"
    """The oldest glibc that the run-time packages must run on."""
    indexes: dict[Name, Name] = Field(default_factory=dict)
    """Packages from another index: package name to index name. The index's address is read from
    `ARCHWRIGHT_INDEX_<NAME>`."""
    stand_in_torch: VersionText | None = None
    """A torch to lock in place of the recipe's. Such a recipe can be planned, but not built."""


class Project(Model):
    targets: tuple[Name, ...]
    """The CMake targets to build; each is also an install component."""
    python_tag: Annotated[str, Field(pattern=r"^cp3\d+-(abi3|cp3\d+)$")] = "cp311-abi3"
    """The wheel's Python and ABI tags."""
    requirements: InnerPath | None = None
    """The source's requirements file. If a patch or `--source` changes it, it is locked anew."""
    version_file: InnerPath | None = None
    """The module into which setuptools-scm writes the version."""
    defines: dict[Variable, str] = Field(default_factory=dict)
    """CMake variables. `{python}`, `{site}` and `{borrowed}` stand for the toolchain's Python, its
    packages, and the folder that `borrow` fills."""
    borrow: dict[InnerPath, InnerPath] = Field(default_factory=dict)
    """Headers and generators that the sdist lacks: a path under `{borrowed}`, and where it comes
    from: `official/PATH` in the official wheel, `site/PATH` among the build's packages, or
    `cmake/PATH` among archwright's CMake files."""
    extensions: tuple[str, ...] = ()
    """Libraries in the wheel that must load, as import names."""
    operators: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """Operators that the wheel must register, by torch namespace."""


class External(Model):
    mode: Literal["release", "source", "omit"] = "release"
    """`release` reuses the official wheel's files, `source` builds it, `omit` leaves it out."""
    cmake: InnerPath | None = None
    """The engine's CMake file that would clone and build it."""
    files: tuple[InnerPath, ...] = ()
    """Its files and folders in the official wheel."""
    folder: InnerPath | None = None
    """The folder of the engine's source that those files are built from, such as `rust`."""
    variable: Variable | None = None
    """The variable with which that CMake file takes a folder instead of cloning."""
    targets: tuple[Name, ...] = ()
    """Its CMake targets, built in mode `source`."""
    source: str | None = None
    """For mode `source`: `git+URL@COMMIT`, or a folder relative to the recipe's file. The default
    is the repository and commit that its CMake file names."""
    patches: tuple[str, ...] = ()
    """For mode `source`: patch files, relative to the recipe's file."""
    accept: str | None = None
    """A pin in your source that the release's files may stand in for, though it is another."""


class Recipe(Model):
    format: int = 1
    """The version of this file format."""
    engine: Name
    """The engine's release."""
    package: Name = "vllm"
    """The distribution's name."""
    folder: InnerPath | None = None
    """A project among archwright's CMake files, built in place of an sdist."""
    arch: Annotated[str, AfterValidator(_arch)]
    """The GPU architecture to compile for, such as `12.1a`."""
    cpu: AnyCpu
    """The CPU that the wheel is for, unless `--cpu` says otherwise."""
    other_cpus: tuple[AnyCpu, ...] = ()
    """Further CPUs that this GPU is sold with."""
    revision: int = Field(default=1, ge=1)
    """The last number of the wheel's version. Raise it whenever the wheel's bytes change."""
    python: MinorVersion
    """The Python that builds the engine, and that its run-time set is locked for."""
    torch: VersionText
    """The torch to build against and to run with."""
    triton: VersionText | None = None
    """The triton to run with; locking fails if torch needs another."""
    cuda: VersionText
    """The version of NVIDIA's `cuda-toolkit` package."""
    compiler: Compiler
    """The host compiler."""
    packages: Packages = Packages()
    """What else to lock."""
    patches: tuple[str, ...] = ()
    """Patch files, or folders of them, in order: beside the recipe or among archwright's patches.
    They are added to those of the recipe that this one extends."""
    project: Project
    """How to drive the engine's CMake project."""
    externals: dict[Name, External] = Field(default_factory=dict)
    """The projects that the engine's build would clone, and its Rust front end."""
    environment: dict[Variable, str] = Field(default_factory=dict)
    """Variables to set when the engine runs."""

    @property
    def target(self) -> Arch:
        return parse_arch(self.arch)

    @property
    def cuda_release(self) -> str:
        """Such as `13.0`."""
        return "{}.{}".format(*Version(self.cuda).release, 0)

    @property
    def planned_only(self) -> bool:
        return self.packages.stand_in_torch is not None

    @property
    def name(self) -> str:
        return f"{self.package}-{self.engine}-{self.target.label}-{self.cpu}"

    @property
    def built_externals(self) -> dict[str, External]:
        return {name: each for name, each in self.externals.items() if each.mode == "source"}

    @property
    def targets(self) -> tuple[str, ...]:
        """Every CMake target to build."""
        external = (name for each in self.built_externals.values() for name in each.targets)
        return (*self.project.targets, *external)

    def without_places(self) -> "Recipe":
        """The recipe as a wheel or lock holds it. The lock pins these files by their content."""
        placeless = {
            name: external.model_copy(update={"source": None, "patches": ()})
            for name, external in self.externals.items()
        }
        return self.model_copy(update={"externals": placeless})

    def version(self, *labels: str, public: str | None = None) -> str:
        """The wheel's version, such as `0.35.0+cu130.sm121a.2`, with any `labels` before the 2."""
        cuda = "cu" + self.cuda_release.replace(".", "")
        local = ".".join([cuda, self.target.label, *labels, str(self.revision)])
        return str(Version(f"{public or self.engine}+{local}"))
