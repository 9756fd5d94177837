"""Runs at the start of every Python of an environment that `archwright install` made.

It points whatever compiles kernels at the environment's own CUDA and GCC. Name variables in
ARCHWRIGHT_KEEP, separated by commas, to keep your own values for them.
"""

import contextlib
import ctypes
import json
import os
import sys
from collections.abc import Collection
from functools import cache, partial
from pathlib import Path

from . import engine, limits, parts
from .imports import after_import
from .memory import pools

REHEARSAL_VARIABLE = "ARCHWRIGHT_REHEARSAL"
"""Is set in a rehearsal, which brings its own memory share, watchdog and copy of `parts`."""

_USAGE_CHOICES = ("VLLM_NO_USAGE_STATS", "VLLM_DO_NOT_TRACK", "DO_NOT_TRACK")


def _set_variables(root: Path, defaults: dict[str, str], share: float) -> None:
    own = [str(root / name) for name in ("bin", "cuda/bin", "compiler")]
    others = [part for part in os.environ.get("PATH", os.defpath).split(":") if part not in own]
    tools = {
        "CUDA_HOME": root / "cuda",
        "CUDA_PATH": root / "cuda",
        "CC": root / "compiler/gcc",
        "CXX": root / "compiler/g++",
    }
    forced = {name: str(path) for name, path in tools.items() if path.exists()}
    forced["PATH"] = ":".join(own + list(filter(None, others)))
    kept = {name.strip().upper() for name in os.environ.get("ARCHWRIGHT_KEEP", "").split(",")}
    os.environ.update({name: value for name, value in forced.items() if name not in kept})
    for name, value in defaults.items():
        os.environ.setdefault(name, value)
    if "MAX_JOBS" not in os.environ:
        size, cores = min(total for total, _ in pools()), len(os.sched_getaffinity(0))
        limits.set_default_jobs(limits.job_limit(size, share, cores))
    os.environ.update(usage_variables())


def usage_variables() -> dict[str, str]:
    """Variables that turn vLLM's usage statistics off, unless the user has turned them on."""
    # vLLM would take DO_NOT_TRACK=true as consent: it knows only the value 1.
    chosen = {os.environ.get(name, "").strip().lower() for name in _USAGE_CHOICES} - {""}
    return {} if chosen and chosen <= {"0", "false"} else {"VLLM_NO_USAGE_STATS": "1"}


def kept_caches(home: Path, hub: Path, mounts: Collection[str]) -> dict[str, str]:
    """Variables that put compiled kernels beside the weights, which outlive a container.

    A cache that is on a mount of its own stays there.
    """
    usual = {
        "FLASHINFER_WORKSPACE_BASE": ".cache/flashinfer",
        "TRITON_CACHE_DIR": ".triton/cache",
        "VLLM_CACHE_ROOT": ".cache/vllm",
    }

    def mounted(path: Path) -> bool:
        return any(str(folder) in mounts for folder in (path, *path.parents[:-1]))

    if not (mounted(hub) and os.access(hub, os.W_OK)):
        return {}
    return {
        name: str(hub / "archwright" / name.split("_")[0].lower())
        for name, place in usual.items()
        if not mounted(home / place)
    }


def _seed_caches(warm: Path) -> None:
    """Copy a warm archive's caches into the user's own, once; those may be anywhere."""
    for source in sorted((warm / "caches").iterdir()):
        usual = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "vllm")
        target = Path(os.environ.get(source.name) or usual).expanduser().absolute()
        done = target / f".archwright-{(warm / 'key').read_text().strip()}"
        if done.exists():
            continue
        for file in filter(Path.is_file, source.rglob("*")):
            copy = target / file.relative_to(source)
            if not copy.exists():
                content = file.read_bytes()
                if file.name.startswith("__grp__"):
                    # Triton lists a kernel's files by their absolute paths.
                    names = json.loads(content)["child_paths"]
                    paths = {name: str(copy.with_name(name)) for name in names}
                    content = json.dumps({"child_paths": paths}).encode()
                copy.parent.mkdir(parents=True, exist_ok=True)
                unfinished = copy.with_name(f".{os.getpid()}.{os.urandom(4).hex()}.partial")
                unfinished.write_bytes(content)
                unfinished.replace(copy)
        done.touch()


@cache
def prepare() -> None:
    """Run only once, though Python reads a virtual environment's .pth files twice."""
    site = Path(__file__).resolve().parents[1]
    root = site.parents[2]
    record = json.loads((root / "archwright-runtime.json").read_bytes())
    _set_variables(root, record["environment"], record["compile_share"])
    if any(map(os.path.exists, ("/.dockerenv", "/run/.containerenv"))):
        home = Path(os.environ.get("HOME", "/"))
        hub = Path(os.environ.get("HF_HOME", home / ".cache/huggingface"))
        mounts = os.fsdecode(Path("/proc/self/mounts").read_bytes()).split()[1::6]
        for name, value in kept_caches(home, hub, mounts).items():
            os.environ.setdefault(name, value)
    after_import("vllm.utils.flashinfer", partial(engine.explain_kernels, site))
    after_import(engine.HEADS_WITHOUT_CONFIG, engine.offer_head)
    if REHEARSAL_VARIABLE not in os.environ:
        after_import("flashinfer.jit.core", parts.compile_in_parts)
        after_import("vllm.engine.arg_utils", partial(limits.limit_memory, record["shared_memory"]))
        after_import("vllm.v1.worker.gpu_worker", limits.guard_workers)
    # Kernels from our GCC need our libstdc++, and the first copy to be loaded serves everyone.
    with contextlib.suppress(OSError):
        ctypes.CDLL(str(root / "system/lib/libstdc++.so.6"))
    if (root / "warm/caches").is_dir():
        try:
            # Left unset, torch.compile would move Triton's cache into a folder of its own.
            if not os.environ.get("TRITON_CACHE_DIR"):
                os.environ["TRITON_CACHE_DIR"] = str(Path.home() / ".triton/cache")
            _seed_caches(root / "warm")
        except (OSError, RuntimeError) as error:
            sys.stderr.write(f"archwright: the warm caches are not in use: {error}\n")
