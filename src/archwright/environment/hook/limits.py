"""Keeps vLLM within the machine's memory: it sizes the share, and gives each worker a guard."""

import functools
import importlib
import json
import os
import sys
import weakref
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from . import guard, memory

_LAUNCH = "ARCHWRIGHT_LAUNCH"
"""Passes what the launcher decided on to vLLM's other processes."""
_OUR_JOBS = "ARCHWRIGHT_DEFAULT_JOBS"
_BYTES_PER_JOB = 10 << 30
"""The largest of FlashInfer's files that a model reaches takes 9.4 GiB to compile."""


def job_limit(size: int, share: float, cores: int) -> int:
    return max(1, min(cores, int(size * share) // _BYTES_PER_JOB))


def set_default_jobs(jobs: int) -> None:
    """Set MAX_JOBS, unless the user has."""
    if os.environ.get("MAX_JOBS") in (None, os.environ.get(_OUR_JOBS)):
        os.environ["MAX_JOBS"] = os.environ[_OUR_JOBS] = str(jobs)


def limit_memory(shares: Mapping[str, float], module: ModuleType) -> None:
    """On a GPU that shares the CPU's memory, set a default share when an engine is configured."""
    create = module.EngineArgs.create_engine_config

    @functools.wraps(create)
    def create_engine_config(self: Any, *arguments: Any, **keywords: Any) -> Any:
        launch = json.loads(os.environ.get(_LAUNCH, "{}"))
        # A server's further API processes configure it again, after it has taken its memory.
        if not (launch.get("is_server") and launch["launcher"] == os.getppid()):
            launch = _decide(shares, self.gpu_memory_utilization)
            os.environ[_LAUNCH] = json.dumps(launch)
            if launch["is_server"]:
                guard.exit_when_stopped()
        self.gpu_memory_utilization = launch["share"]
        return create(self, *arguments, **keywords)

    module.EngineArgs.create_engine_config = create_engine_config


def _decide(shares: Mapping[str, float], share: float | None) -> dict[str, Any]:
    launch = {"launcher": os.getpid(), "is_server": _is_server()}
    # This asks NVML. Asking CUDA here would keep vLLM from forking its workers.
    found = importlib.import_module("vllm.platforms").current_platform.get_device_capability()
    if not (found and f"{found.major}.{found.minor}" in shares):
        return launch | {"share": share, "reserve": 0, "keep_free": 0}
    try:
        reserve = memory.chosen_reserve()
    except ValueError as error:
        sys.exit(f"archwright: {error}")
    # vLLM takes its own figures from psutil too.
    now = importlib.import_module("psutil").virtual_memory()
    margin = memory.margin(now.total, reserve)
    if share is None:
        state = f"{now.available / 2**30:.1f} GiB of {now.total / 2**30:.1f} GiB are available"
        if not (share := memory.memory_share(now.total, now.available, reserve)):
            sys.exit(
                f"archwright: there is no memory for a model: {state}, and "
                f"{margin / 2**30:.1f} GiB must stay free. Stop other programs."
            )
        sys.stderr.write(
            f"archwright: using --gpu-memory-utilization {share}, "
            f"since this GPU shares its memory with Linux and {state}\n"
        )
    stop = memory.default_reserve(now.total) if reserve is None else reserve
    spare = now.available - int(share * now.total) - stop
    set_default_jobs(job_limit(spare, 1, int(os.environ.get(_OUR_JOBS, 1))))
    # When the KV cache is sized, vLLM's processes have taken their half of the working room.
    keep_free = (stop + margin) // 2 if stop else 0
    return launch | {"share": share, "reserve": reserve, "keep_free": keep_free}


def _is_server() -> bool:
    """Whether this is `vllm ...` or `python -m vllm...`, and not a user's program."""
    if spec := getattr(sys.modules["__main__"], "__spec__", None):
        return bool(spec.name.partition(".")[0] == "vllm")
    return Path(sys.argv[0]).name == "vllm"


def guard_workers(module: ModuleType) -> None:
    """Give each GPU worker a guard, from when it takes the GPU until it shuts down."""
    init_device, shutdown = module.Worker.init_device, module.Worker.shutdown
    dismissals: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    @functools.wraps(init_device)
    def guarded_init_device(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if launch := json.loads(os.environ.get(_LAUNCH, "{}")):
            orders = guard.GuardOrders(launch["launcher"], launch["is_server"], launch["reserve"])
            dismissals[self] = weakref.finalize(self, guard.start(orders))
            _keep_free(launch["keep_free"])
        return init_device(self, *arguments, **keywords)

    @functools.wraps(shutdown)
    def guarded_shutdown(self: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            return shutdown(self, *arguments, **keywords)
        finally:
            if dismiss := dismissals.pop(self, None):
                dismiss()

    module.Worker.init_device, module.Worker.shutdown = guarded_init_device, guarded_shutdown


def _keep_free(size: int) -> None:
    """vLLM would fill the KV cache until 1 GiB is left, if others took memory while it loaded."""
    sizing: Any = sys.modules.get("vllm.v1.worker.extensible_kv_cache")
    if size > getattr(sizing, "KV_CACHE_MARGIN_FLOOR_BYTES", size):
        sizing.KV_CACHE_MARGIN_FLOOR_BYTES = size
        sizing.measure_kv_cache_bytes.__kwdefaults__["margin_floor_bytes"] = size
