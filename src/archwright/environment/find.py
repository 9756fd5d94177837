"""Chooses the environment that a command works on: the one named, or the user's usual one."""

import os
import re
import shutil
import sys
from pathlib import Path

from archwright.core.errors import InputError
from archwright.environment.create import make_runtime
from archwright.environment.layout import DEFAULT_FOLDER, Runtime
from archwright.environment.registry import read_registry
from archwright.gpu.arch import parse_arch
from archwright.gpu.target import Target
from archwright.recipe.catalog import parse_release
from archwright.store import cache
from archwright.wheels.named import ENGINE, Source, obtain, sha256_of
from archwright.wheels.official import describe_wheel


def runtime_at(folder: Path) -> Runtime:
    return Runtime(Path(os.path.expanduser(folder)).resolve())  # noqa: PTH111 (an unknown ~user stays)


def known_runtimes(target: Target | None = None, release: str | None = None) -> list[Runtime]:
    """The environments that `install` made and that fit, the preferred one first.

    That of the `vllm` on PATH comes first, then ./vllm-env unless another has replaced it as the
    default, and then the remembered ones.
    """
    registry, here = read_registry(), DEFAULT_FOLDER.resolve()
    folders = [Path(program).resolve().parents[1]] if (program := shutil.which(ENGINE)) else []
    if not (here in registry.environments and registry.environments[here].passed_over):
        folders.append(here)
    found = map(Runtime, dict.fromkeys([*folders, *registry.by_preference]))
    return [each for each in found if each.is_ours and fits(each, target, release)]


def fits(runtime: Runtime, target: Target | None, release: str | None = None) -> bool:
    if target:
        record = runtime.record()
        runs = parse_arch(record.arch).runs_on(target.gpu.capability)
        if not runs or target.cpu not in (None, record.cpu):
            return False
    return not release or str(parse_release(runtime.record().version)) == release


def find_runtime(folder: Path | None = None, release: str | None = None) -> Runtime:
    """The environment in `folder`, or else the preferred one, of `release` if that is given."""
    for runtime in [runtime_at(folder)] if folder else known_runtimes(release=release):
        if runtime.is_ours:
            return runtime
    raise no_runtime(folder)


def no_runtime(folder: Path | None) -> InputError:
    return InputError(
        f"{folder} is not an environment that `archwright install` made"
        if folder
        else "there is no environment yet",
        fix="Run `archwright install`, or name an environment's folder with --venv.",
    )


def cached_folder(wheel: Source) -> Path:
    """Where `cached_runtime` puts the wheel."""
    return cache.area("runtimes") / sha256_of(wheel)[:16] / "env"


def cached_runtime(wheel: Source) -> Runtime:
    """An environment in the cache that holds the wheel. It must not be changed."""

    def make(entry: Path) -> None:
        file = obtain(wheel)
        make_runtime(file, entry / "env", info=describe_wheel(file, any_wheel=True))

    return Runtime(cache.ensure("runtimes", sha256_of(wheel)[:16], make) / "env")


def find_python(given: str | None) -> Path:
    """The Python that `given` names; else the first with vLLM of the active, PATH's and ours."""
    if given is not None:
        path = Path(given.strip()).expanduser()
        choices = [path / "bin/python", path / "bin/python3"] if path.is_dir() else [path]
        if found := next(filter(None, map(shutil.which, choices)), None):
            # Not resolved: a virtual environment's Python is a link that leads out of it.
            return Path(os.path.normpath(Path(found).absolute()))
        raise InputError(
            f"{given} is not a Python or an environment's folder",
            fix="Give one such as .venv/bin/python or .venv.",
        )
    folders = filter(None, map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX")))
    active = [Path(folder, "bin/python") for folder in folders]
    script = shutil.which(ENGINE)
    on_path = [interpreter_of(Path(script)) or Path(script).with_name("python")] if script else []
    ours = [*(each.python for each in known_runtimes()), DEFAULT_FOLDER.absolute() / "bin/python"]
    usual = [*active, *on_path, *ours]
    with_engine = [each for each in usual if each in on_path or each.with_name(ENGINE).exists()]
    fallback = Path(shutil.which("python3") or sys.executable)
    return next(each for each in (*with_engine, *active, fallback) if each.exists())


def interpreter_of(script: Path) -> Path | None:
    """The Python that a console script starts, also through pip's and uv's shell wrapper."""
    try:
        with script.open("rb") as stream:
            head = os.fsdecode(stream.read(2048))
    except OSError:
        return None
    found = re.match(r"""#!(?:/bin/sh\n'''exec' ['"]?)?(/[^\n'"]*?/python[\d.]*)""", head)
    return Path(found[1]) if found else None
