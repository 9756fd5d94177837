"""Sessions forward to the `archwright` command; arguments after `--` are passed on."""

from pathlib import Path

import nox

nox.needs_version = ">=2025.10"
nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"

PROJECT = nox.project.load_toml("pyproject.toml")
ARCHS = sorted({path.stem for path in Path("recipes").glob("[0-9]*/[0-9]*.toml")}, reverse=True)
each_arch = nox.parametrize("arch", ARCHS)


def install(session: nox.Session, *groups: str) -> None:
    session.install("-e", ".", *nox.project.dependency_groups(PROJECT, *groups))


def forward(session: nox.Session, *arguments: str) -> None:
    install(session)
    session.run("archwright", *arguments, *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff on all code, and strict mypy and the import order on the source."""
    install(session, "lint")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests; `-- -m "not toolchain"` leaves out those that build the canary."""
    install(session, "test")
    session.run("python", "tests/programs.py")
    session.run("pytest", "--numprocesses=auto", "--dist=loadgroup", "-rfEs", *session.posargs)


@nox.session(default=False, tags=["engine"])
@each_arch
def build(session: nox.Session, arch: str) -> None:
    """Build the engine's wheel."""
    forward(session, "build", "--arch", arch)


@nox.session(default=False)
@each_arch
def canary(session: nox.Session, arch: str) -> None:
    """Prove the toolchain on a tiny extension."""
    forward(session, "build", "--engine", "canary", "--arch", arch)


@nox.session(default=False)
@each_arch
def plan(session: nox.Session, arch: str) -> None:
    """Find a build's faults without compiling."""
    forward(session, "plan", "--arch", arch)


@nox.session(default=False)
@each_arch
def gated(session: nox.Session, arch: str) -> None:
    """Compile only the files that differ most between architectures."""
    install(session)
    session.run("python", "tests/compile_gated.py", arch, *session.posargs)


@nox.session(default=False)
@each_arch
def rehearse(session: nox.Session, arch: str) -> None:
    """Take gpt-oss and Qwen-VL through the built wheel on a virtual GPU, and record the result."""
    install(session)
    session.run("python", "tests/rehearse_wheel.py", arch, *session.posargs)


@nox.session(default=False)
@each_arch
def smoke(session: nox.Session, arch: str) -> None:
    """Prove the wheel on this machine's GPU."""
    forward(session, "smoke", "--arch", arch)


@nox.session(default=False)
@each_arch
def image(session: nox.Session, arch: str) -> None:
    """Make a container image of the wheel."""
    forward(session, "image", "--arch", arch)


@nox.session(default=False)
def lower(session: nox.Session) -> None:
    """Lower every module of a wheel for 12.x, and assemble it for Hopper."""
    install(session)
    session.run("python", "tests/lower_wheel.py", *session.posargs)


@nox.session(default=False)
def load(session: nox.Session) -> None:
    """Install a wheel and load its extensions, under qemu if it is for another CPU."""
    forward(session, "load")


@nox.session(default=False)
def index(session: nox.Session) -> None:
    """Write a static package index of wheels."""
    forward(session, "index")


@nox.session(default=False)
def arm_host(session: nox.Session) -> None:
    """Build the canary with the aarch64 host's toolchain, under qemu."""
    install(session)
    session.run("python", "tests/emulated/arm_host.py", *session.posargs)


@nox.session(default=False)
def arm_image(session: nox.Session) -> None:
    """Take the GB10 image through a registry on loopback, and load the engine in it under qemu."""
    install(session)
    script = "tests/emulated/arm_image.py"
    session.run("python", script, *session.posargs, env={"PYTHONPATH": "tests"})


@nox.session(default=False)
def revisions(session: nox.Session) -> None:
    """Record what each wheel version is made from, after raising a recipe's revision."""
    install(session)
    session.run("python", "tests/revisions.py", *session.posargs)


@nox.session(default=False)
def benchmark(session: nox.Session) -> None:
    """Measure the figures in docs/benchmarks.md."""
    install(session, "test")
    session.run("python", "tests/programs.py")
    session.run("python", "benchmarks/run.py", *session.posargs)
