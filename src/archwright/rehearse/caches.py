"""Where rehearsals keep compiled code. Its tuning is false, so no server reads it there."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from archwright.core.files import digest_of
from archwright.gpu.hardware import Hardware
from archwright.rehearse.engine import Engine
from archwright.rehearse.variables import compiler_variables
from archwright.store import cache

_AREA = "rehearsal-kernels"
_NOT_CODE = (".autotune.json", ".best_config", "lock")


def flashinfer_workspace(engine: Engine, label: str) -> Path:
    """FlashInfer's build files name the environment, so each has a workspace of its own."""
    return cache.unchecked(_AREA, f"flashinfer-{label}-{digest_of(str(engine.folder))[:12]}")


@dataclass(frozen=True)
class KernelCaches:
    home: Path
    triton: Path
    flashinfer: Path
    ordinary: bool
    """False under a user's debug or compiler variables. No environment gets that code."""

    @property
    def vllm(self) -> Path:
        return self.home / ".cache/vllm"

    @property
    def bytecode(self) -> Path:
        """For Python's compiled modules, since a rehearsal writes nothing into a user's folder."""
        return cache.unchecked(_AREA, "bytecode")

    @property
    def variables(self) -> dict[str, str]:
        return {
            "HOME": str(self.home),
            "XDG_CACHE_HOME": str(self.home / ".cache"),
            "VLLM_CACHE_ROOT": str(self.vllm),
            "FLASHINFER_WORKSPACE_BASE": str(self.flashinfer),
            "TORCHINDUCTOR_CACHE_DIR": str(self.home / "inductor"),
            "TRITON_CACHE_DIR": str(self.triton),
        }

    def files_in(self, entries: Iterable[Path]) -> dict[str, str]:
        """The code in these entries of Triton's and DeepGEMM's caches, by variable and path."""
        roots = {
            "TRITON_CACHE_DIR": self.triton,
            "VLLM_CACHE_ROOT/deep_gemm": self.vllm / "deep_gemm",
        }
        return {
            f"{name}/{file.relative_to(root)}": str(file)
            for entry in sorted(set(entries) if self.ordinary else ())
            for name, root in roots.items()
            if root in entry.parents
            for file in sorted(entry.glob("*"))
            if file.is_file() and not file.name.endswith(_NOT_CODE)
        }


def kernel_caches(engine: Engine, hardware: Hardware, variables: Mapping[str, str]) -> KernelCaches:
    """`variables` are the user's. Each set that may change compiled code has caches of its own."""
    unusual = compiler_variables(variables)
    suffix = f"-{digest_of(unusual)[:12]}" if unusual else ""
    return KernelCaches(
        home=cache.unchecked(_AREA, f"{hardware.id}-{engine.cpu}{suffix}"),
        triton=cache.unchecked(_AREA, f"triton{suffix}"),
        flashinfer=flashinfer_workspace(engine, f"{hardware.id}{suffix}"),
        ordinary=not unusual,
    )
