"""Commands that a finding may suggest, each only where it fits the audited engine."""

from dataclasses import dataclass
from functools import cached_property
from shlex import quote

from packaging.version import Version

from archwright.check.audit.inventory import Machine, Package
from archwright.check.audit.kernels import release_of
from archwright.check.audit.platforms import cpu_of
from archwright.check.audit.system import cuda_majors
from archwright.core.errors import InputError
from archwright.gpu.catalog import all_gpus
from archwright.recipe import catalog


@dataclass
class Advice:
    package: Package
    machine: Machine
    wheel: str | None
    """How the user would name the package to a command, if it is a wheel."""

    @cached_property
    def release(self) -> Version | None:
        """The published release that the package is a build of."""
        release = release_of(self.package.version)
        return None if release is None or release.is_prerelease else release

    @property
    def _gpu(self) -> str:
        gpu = self.machine.gpu
        is_known = any(gpu.id == known.id for known in all_gpus())
        return f"--gpu {gpu.id}" if is_known else f"--arch {self.machine.arch}"

    def _cpu(self, default: str) -> str:
        """The option for the CPU of the machine, unless the command would take that anyway."""
        cpus = self.machine.cpus
        cpu = next((each for each in cpus if each == cpu_of(self.package)), cpus[0])
        return "" if cpu == default else f" --cpu {cpu}"

    @property
    def retarget(self) -> str | None:
        if self.package.manifest:  # What archwright made cannot be retargeted.
            return None
        is_official = self.release and str(self.release) == self.package.version
        target = self.wheel or (f"vllm=={self.release}" if is_official else "WHEEL")
        options = self._gpu + self._cpu(self.machine.gpu.cpus[0])
        return f"`archwright retarget {quote(target)} {options}`"

    @property
    def build(self) -> str | None:
        """The command that builds for the GPU; None if there is no recipe to use or start from."""
        releases = catalog.releases()
        engine = str(self.release or releases[0])
        if Version(engine) < Version(releases[-1]):
            return None
        recipes = catalog.recipes_in(catalog.nearest_release_folder(engine))
        try:
            recipe = catalog.choose(recipes, str(self.machine.arch)).recipe
        except InputError:
            return None
        options = f"--arch {self.machine.arch}{self._cpu(recipe.cpu)}"
        if self.package.version and not self.release:
            options += " --source CHECKOUT"
        elif engine != releases[0]:
            options += f" --engine {engine}"
        return f"`archwright build {options}`"

    @property
    def compile_fix(self) -> str:
        if self.build:
            return f"Build it with {self.build}."
        return f"Use a build of vLLM for {self.machine.arch.sm}."

    @property
    def rehearse(self) -> str | None:
        """The command that rehearses; None for a GPU known only by architecture, or CUDA 12."""
        if not self._gpu.startswith("--gpu") or max(cuda_majors(self.package), default=13) < 13:
            return None
        engine = f"--wheel {quote(self.wheel)}" if self.wheel else "--venv DIR"
        options = f"{self._gpu} --driver {self.machine.driver.branch} {engine}"
        return f"`archwright rehearse MODEL {options}`"

    @property
    def for_one_model(self) -> str:
        """A sentence to end a fix with."""
        text = f" To see whether a model is affected, and a way round, run {self.rehearse}."
        return text if self.rehearse else ""
