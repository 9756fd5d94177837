"""Finds the Python to examine, and asks it what it has installed."""

import os
import re
import shlex
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from archwright.core import process
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.files import read_text
from archwright.core.secrets import mask
from archwright.environment.probes.channel import ADDRESS_VARIABLE, Returned
from archwright.environment.probing import Events, Probe, run_probe
from archwright.gpu.facts import Version

FLASHINFER_FALLBACK = Path("/usr/local/cuda")
"""Where FlashInfer looks for a toolkit last."""
# Nothing can be made below /dev/null, so neither a start-up hook nor an import fills a cache.
_NO_CACHES = dict.fromkeys(("TRITON_CACHE_DIR", "VLLM_CACHE_ROOT"), f"{os.devnull}/cache")


def release(version: str) -> Version | None:
    """The first two numbers of a version."""
    found = re.match(r"(\d+)\.(\d+)", version)
    return (int(found[1]), int(found[2])) if found else None


@dataclass(frozen=True)
class Distribution:
    name: str
    version: str
    requires: tuple[str, ...]
    info: Path

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def site(self) -> Path:
        return self.info.parent


@dataclass(frozen=True)
class Installation:
    python: Path
    version: str
    cpu: str
    scripts: Path
    include: Path
    variables: dict[str, str]
    """The variables that a program in this environment sees, after any start-up hook."""
    distributions: tuple[Distribution, ...]

    @cached_property
    def packages(self) -> dict[str, Distribution]:
        """The distributions by name. Where two share one, the first on the path counts."""
        return {each.name: each for each in reversed(self.distributions)}

    @cached_property
    def sites(self) -> list[Path]:
        return list(dict.fromkeys(each.site for each in self.distributions))

    @cached_property
    def torch_cuda(self) -> Version | None:
        """The CUDA release that torch was built with; None for no torch, or no CUDA."""
        torch = self.packages.get("torch")
        path = torch and torch.site / "torch/version.py"
        text = read_text(path) if path and path.is_file() else ""
        found = re.search(r"""^cuda\b[^=\n]*= *['"]([\d.]+)""", text, re.MULTILINE)
        return release(found[1]) if found else None

    @cached_property
    def cuda_home(self) -> Path | None:
        """The toolkit that FlashInfer would compile with."""
        if named := self.variables.get("CUDA_HOME") or self.variables.get("CUDA_PATH"):
            return Path(named).absolute()
        if nvcc := self.which("nvcc"):
            return Path(nvcc).absolute().parent.parent
        return FLASHINFER_FALLBACK if FLASHINFER_FALLBACK.exists() else None

    @property
    def quoted_python(self) -> str:
        return shlex.quote(str(self.python))

    def requirements(self, name: str) -> list[Requirement]:
        """What a package asks for on this Python, without extras."""
        here = {
            "extra": "",
            "platform_machine": self.cpu,
            "python_full_version": self.version,
            "python_version": self.version.rpartition(".")[0],
        }
        wanted = []
        for line in self.packages[name].requires if name in self.packages else ():
            try:
                requirement = Requirement(line)
                if not requirement.marker or requirement.marker.evaluate(here):
                    requirement.marker, requirement.name = None, canonicalize_name(requirement.name)
                    wanted.append(requirement)
            except (InvalidRequirement, KeyError, ValueError):
                continue
        return wanted

    def which(self, program: str) -> str | None:
        """A program as the activated environment finds it."""
        return shutil.which(program, path=f"{self.scripts}:{self.variables.get('PATH', '')}")

    def pip(self, verb: str, *arguments: object) -> str:
        """The command that changes this environment, between backticks."""
        python = str(self.python)
        with_pip = "pip" in self.packages
        start = [python, "-m", "pip", verb] if with_pip else ["uv", "pip", verb, "-p", python]
        return f"`{shlex.join([*start, *map(str, arguments)])}`"


def ask(
    python: Path, function: str, timeout: float, **arguments: object
) -> tuple[process.Completed, Events]:
    """Run one of doctor's probes with the user's variables."""
    variables = {**os.environ, **_NO_CACHES, "PYTHONDONTWRITEBYTECODE": "1"}
    probe = Probe(f"check.doctor.probes.{function}", arguments)
    return run_probe([python], probe, env=variables, timeout=timeout)


def describe(python: Path, timeout: float) -> Installation:
    fix = "Give a working Python with --python. For another CPU's, use `archwright audit FOLDER`."
    try:
        done, events = ask(python, "describe:describe", timeout)
    except ArchwrightError as error:
        raise InputError(error.message, fix=fix) from None
    if not (answer := events.first(Returned)):
        why = "it did not answer in time" if done.timed_out else mask(done.output.strip())[-600:]
        raise InputError(f"{python} does not run as a Python of 3.8 or later: {why}", fix=fix)
    found = answer.value
    variables = found["variables"]
    for name in (*_NO_CACHES, "PYTHONDONTWRITEBYTECODE", ADDRESS_VARIABLE):
        del variables[name]
        variables.update({name: os.environ[name]} if name in os.environ else {})
    distributions = {
        Path(each["info"]).resolve(): Distribution(
            canonicalize_name(each["name"]),
            each["version"],
            tuple(each["requires"]),
            Path(each["info"]),
        )
        for each in found["distributions"]
    }
    return Installation(
        python=python,
        version=found["version"],
        cpu=found["cpu"],
        scripts=Path(found["scripts"]),
        include=Path(found["include"]),
        variables=variables,
        distributions=tuple(distributions.values()),
    )
