"""Runs a program for either CPU: natively, or under qemu's user-mode emulator."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from archwright.core import process
from archwright.core.errors import InputError
from archwright.core.files import digest_of
from archwright.core.machine import Cpu, host_cpu
from archwright.environment.emulator_download import (
    GCC_LIBRARIES,
    downloaded_c_library,
    downloaded_qemu,
)
from archwright.store import cache

_MODELS: dict[Cpu, str] = {"aarch64": "neoverse-n1", "x86_64": "max"}
_DEBIAN_NAMES: dict[Cpu, str] = {"aarch64": "arm64", "x86_64": "amd64"}
_CACHES = (
    ("1", "Data", "64K"),
    ("1", "Instruction", "64K"),
    ("2", "Unified", "1024K"),
    ("3", "Unified", "8192K"),
)
_TOPOLOGY = ("physical_package_id", "core_id", "cluster_cpus_list", "core_siblings_list")
_CPU_FILES = {
    **dict.fromkeys(("possible", "present", "online", "kernel_max"), "0"),
    **{f"cpu0/topology/{name}": "0" for name in _TOPOLOGY},
    **{
        f"cpu0/cache/index{index}/{name}": text
        for index, facts in enumerate(_CACHES)
        for name, text in zip(
            ("level", "type", "size", "shared_cpu_list"), (*facts, "0"), strict=True
        )
    },
    "cpu0/regs/identification/midr_el1": "0x00000000413fd0c1",
}
_CPUINFO = """\
processor\t: 0
Features\t: fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm asimddp
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x3
CPU part\t: 0xd0c
CPU revision\t: 1

"""


def write_cpu_files(root: Path) -> None:
    """Describe one Neoverse N1 core: torch for Arm crashes on the description of an x86 host."""
    files = {f"sys/devices/system/cpu/{name}": f"{text}\n" for name, text in _CPU_FILES.items()}
    for name, text in {**files, "proc/cpuinfo": _CPUINFO}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def _lacking(root: Path) -> list[str]:
    return [name for name in ("libc.so.6", *GCC_LIBRARIES) if not (root / "lib" / name).exists()]


@dataclass(frozen=True)
class Emulator:
    """Needs neither binfmt_misc nor a namespace, so a foreign program cannot start another."""

    cpu: Cpu
    root: Path | None = None
    """Where a foreign program looks first for every absolute path: an unpacked image, or by
    default the C and C++ libraries for cross-compiling, downloaded if Debian's are missing."""

    @property
    def native(self) -> bool:
        return self.cpu == host_cpu()

    @property
    def name(self) -> str:
        return self.cpu if self.native else f"qemu-{self.cpu} on {host_cpu()}"

    def check(self) -> None:
        """Download what the emulation needs, or raise if this machine cannot get it."""
        self.argv([])

    def check_for_compilers(self) -> None:
        """Raise if nvcc could not start. An engine would then choose other backends."""
        if not self.native and (lacking := _lacking(self._view())):
            raise self._missing(lacking[0])

    def argv(self, command: process.Argv, env: Mapping[str, str] | None = None) -> list[str]:
        """The words that run `command`; `env` is set for it, but not for qemu itself."""
        settings = [f"{name}={value}" for name, value in (env or {}).items()]
        words = [str(word) for word in command]
        if self.native:
            return ["env", *settings, *words] if settings else words
        options = [word for setting in settings for word in ("-E", setting)]
        return [self._qemu(), "-cpu", _MODELS[self.cpu], "-L", str(self._view()), *options, *words]

    def run(
        self,
        command: process.Argv,
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        log: Path | None = None,
        timeout: float | None = None,
        check: bool = True,
    ) -> process.Completed:
        """As `process.run`, but `env` is added to the listed environment."""
        variables = process.listed_environment(**(env or {}))
        guest = {}
        if not self.native and "LD_LIBRARY_PATH" in variables:
            guest["LD_LIBRARY_PATH"] = variables.pop("LD_LIBRARY_PATH")
        argv = self.argv(command, guest)
        return process.run(argv, env=variables, cwd=cwd, log=log, timeout=timeout, check=check)

    def _missing(self, what: str) -> InputError:
        return InputError(
            f"running {self.cpu} code on {host_cpu()} needs {what}, which is not installed",
            fix=f"On Debian or Ubuntu: apt-get install qemu-user-static "
            f"libstdc++6-{_DEBIAN_NAMES[self.cpu]}-cross",
        )

    def _qemu(self) -> str:
        if found := shutil.which(f"qemu-{self.cpu}-static") or shutil.which(f"qemu-{self.cpu}"):
            return found
        if self.cpu == "aarch64":
            return str(downloaded_qemu())
        raise self._missing(f"qemu-{self.cpu}-static")

    def _view(self) -> Path:
        """The root's folders, beside our description of the CPU."""
        root = (self.root or Path(f"/usr/{self.cpu}-linux-gnu")).resolve()
        if not self.root and self.cpu == "aarch64" and _lacking(root):
            root = downloaded_c_library()
        if not (root / "lib").is_dir():
            raise self._missing(f"a C library in {root}")
        names = sorted({path.name for path in root.iterdir()} - {"dev", "proc", "sys", "tmp"})
        if not self.root:
            names = [name for name in names if name.startswith("lib")]

        def make(view: Path) -> None:
            for name in names:
                (view / name).symlink_to(root / name)
            if self.cpu == "aarch64":
                write_cpu_files(view)

        return cache.ensure(
            "emulation", digest_of([str(root), names, _CPU_FILES, _CPUINFO])[:16], make
        )
