import subprocess
import sys

import psutil
import pytest

from archwright.environment.hook import startup
from archwright.environment.hook.memory import pools
from archwright.environment.install import install

ENGINE = {
    "vllm/platforms.py": """
import os, types
class current_platform:
    def get_device_capability():
        major, minor = os.environ["CAPABILITY"].split(".")
        return types.SimpleNamespace(major=major, minor=minor)
""",
    "vllm/engine/arg_utils.py": """
class EngineArgs:
    def __init__(self, share=None):
        self.gpu_memory_utilization = share
    def create_engine_config(self):
        return self.gpu_memory_utilization
""",
    "vllm/utils/flashinfer.py": "from logging import *\nbasicConfig()\nlogger = getLogger()",
}
START = "from vllm.engine.arg_utils import EngineArgs; print(EngineArgs({}).create_engine_config())"

# The guard's pool is a cap of 300 MB on what the server's processes really hold. The hog gives up
# at twice that, so a guard that does nothing fails the test and harms no one.
SERVER = """
import os, sys, time, psutil
from archwright.environment.hook.guard import watch
server, cap = psutil.Process(), 300 << 20
def measure():
    yield cap, cap - sum(p.memory_info().rss for p in server.children(recursive=True))
if not os.fork():
    print("guard", os.getpid(), flush=True)
    watch(server.pid, measure=measure)
elif not (hog := os.fork()):
    print("hog", os.getpid(), flush=True)
    held = []
    while len(held) < int(sys.argv[1]):
        held.append(b"x" * (10 << 20))
        time.sleep(0.05)
else:
    os.waitpid(hog, 0)
"""


@pytest.fixture
def python(locked_set, tmp_path):
    """Runs code in an environment of the wheel for the whole 12.x family."""
    runtime = install(locked_set.wheel(tmp_path, ENGINE, arch="12.0f"), tmp_path / "env").runtime

    def run(code, **env):
        return subprocess.run([runtime.python, "-c", code], env=env, capture_output=True, text=True)

    run.site = runtime.site
    return run


def test_the_memory_share_follows_the_gpu_and_the_user_wins(python):
    for capability, own, share in [("12.1", "", "0.7"), ("12.1", 0.9, "0.9"), ("12.0", "", "None")]:
        assert python(START.format(own), CAPABILITY=capability).stdout.strip() == share


def test_the_engine_is_guarded_only_on_shared_memory(python):
    def run(capability, reserve, wait):
        code = f"{START.format('')}; import os\ntry: {wait}\nexcept OSError: print('no guard')"
        return python(code, CAPABILITY=capability, ARCHWRIGHT_MEMORY_RESERVE=reserve)

    stopped = run("12.1", " 1000000gb", "os.wait()")
    assert (stopped.returncode, "stopping vLLM" in stopped.stderr) == (-9, True)
    assert "no guard" in run("12.0", "1000000", "os.wait()").stdout
    assert "no guard" in run("12.1", "0", "os.wait()").stdout
    assert "not a number of gigabytes" in run("12.1", "lots", "pass").stderr


@pytest.mark.parametrize(("blocks", "status"), [(60, -9), (3, 0)])
def test_a_hog_under_a_cap_trips_the_guard(blocks, status):
    ended = subprocess.run(
        [sys.executable, "-c", SERVER, str(blocks)], capture_output=True, text=True
    )
    assert (ended.returncode, "could freeze" in ended.stderr) == (status, bool(status))
    pids = [int(word) for word in ended.stdout.split() if word.isdigit()]
    assert len(pids) == 2
    left = [p for p in psutil.process_iter(["status"]) if p.pid in pids]
    running = [p for p in left if p.info["status"] != psutil.STATUS_ZOMBIE]
    assert all(p.status() == psutil.STATUS_ZOMBIE for p in psutil.wait_procs(running, 2)[1])


def test_limits_of_both_kinds_of_control_group_count_the_page_cache_as_free(tmp_path):
    files = {
        "proc/meminfo": "MemTotal: 10 kB\nMemAvailable: 4 kB\n",
        "proc/self/cgroup": "4:memory:/old\n1:cpu:/\n0::/a/b\n",
        "sys/fs/cgroup/memory/old/memory.limit_in_bytes": "900",
        "sys/fs/cgroup/memory/old/memory.usage_in_bytes": "800",
        "sys/fs/cgroup/memory/old/memory.stat": "total_active_file 1\ntotal_inactive_file 2\n",
        "sys/fs/cgroup/a/b/memory.max": "max",
        "sys/fs/cgroup/a/memory.max": "500",
        "sys/fs/cgroup/a/memory.current": "490",
        "sys/fs/cgroup/a/memory.stat": "active_file 100\ninactive_file 200\nshmem 50\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(pools(tmp_path)) == [(10240, 4096), (900, 103), (500, 310)]


def test_kernels_that_were_compiled_ahead_are_not_called_missing(python):
    code = (
        "from vllm.utils.flashinfer import logger;"
        "logger.warning('precompiled kernels are missing (%s)', 'flashinfer-jit-cache {}')"
    )
    assert "are missing" in python(code.format("not installed")).stderr
    (folder := python.site / "flashinfer/data/aot/sampling").mkdir(parents=True)
    (folder / "sampling.so").touch()
    assert "`archwright warm`: 1." in python(code.format("not installed")).stderr
    assert "are missing" in python(code.format("0.6.0")).stderr


def test_a_containers_caches_go_beside_the_weights(tmp_path):
    hub = tmp_path / ".cache/huggingface"
    hub.mkdir(parents=True)
    assert startup.kept_caches(tmp_path, hub, ["/"]) == {}
    mounts = ["/", str(hub), f"{tmp_path}/.cache/vllm"]
    assert startup.kept_caches(tmp_path, hub, mounts) == {
        "FLASHINFER_WORKSPACE_BASE": f"{hub}/archwright/flashinfer",
        "TRITON_CACHE_DIR": f"{hub}/archwright/triton",
    }
