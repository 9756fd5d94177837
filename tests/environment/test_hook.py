import json
import subprocess

import pytest

from archwright.environment.hook import startup
from archwright.environment.install import install
from support.processes import has_ended

ENGINE = {
    "psutil.py": """
import os, types
def virtual_memory():
    return types.SimpleNamespace(total=122 << 30, available=int(os.getenv("FREE", 118)) << 30)
""",
    "vllm/platforms.py": """
import os, types
class current_platform:
    def get_device_capability():
        major, minor = os.getenv("CAPABILITY", "12.1").split(".")
        return types.SimpleNamespace(major=major, minor=minor)
""",
    "vllm/engine/arg_utils.py": """
class EngineArgs:
    def __init__(self, share=None):
        self.gpu_memory_utilization = share
    def create_engine_config(self):
        return self.gpu_memory_utilization
""",
    "vllm/v1/worker/gpu_worker.py": """
class Worker:
    def init_device(self): pass
    def shutdown(self): pass
""",
    # As vLLM does it, with a sleeping ninja as the compiler and an unrelated child beside it.
    "vllm/launch.py": """
import os, subprocess, sys, time
from vllm.engine.arg_utils import EngineArgs
from vllm.v1.worker.gpu_worker import Worker
def child(name, **options):
    quiet = dict(stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return subprocess.Popen([name, "60"], executable="/bin/sleep", **quiet, **options)
def work(then):
    worker = Worker()
    worker.init_device()
    print("compiler", child("ninja", start_new_session=True).pid, "worker", os.getpid(), flush=True)
    exec(then)
def run(then="time.sleep(60)", own_process=True):
    EngineArgs(0.5).create_engine_config()
    if not own_process:
        work(then)
    elif worker := os.fork():
        os.waitpid(worker, 0)
    else:
        work(then)
        os._exit(0)
if __name__ == "__main__":
    run(*sys.argv[1:])
""",
    "vllm/utils/flashinfer.py": "from logging import *\nbasicConfig()\nlogger = getLogger()",
}
START = "from vllm.engine.arg_utils import EngineArgs; print(EngineArgs({}).create_engine_config())"
SHORT = {"ARCHWRIGHT_MEMORY_RESERVE": " 1000000gb"}
"""No machine has this much left, so the guard acts at once."""


@pytest.fixture
def python(locked_set, tmp_path):
    """Runs code, or a module, in an environment of the wheel for the whole 12.x family."""
    wheel = locked_set.wheel(tmp_path, ENGINE, arch="12.0f")
    runtime = install(wheel, tmp_path / "env").runtime

    def run(code, *arguments, **env):
        words = [runtime.python, "-m" if code == "vllm.launch" else "-c", code, *arguments]
        return subprocess.run(words, env=env, capture_output=True, text=True, timeout=50)

    run.site, run.runtime, run.wheel = runtime.site, runtime, wheel
    return run


def pids(ended):
    words = ended.stdout.split()
    return dict(zip(words[::2], words[1::2], strict=True))


def test_the_share_follows_the_gpu_and_the_free_memory_and_the_user_wins(python):
    def share(own="", **env):
        return python(START.format(own), **env).stdout.strip()

    assert (share(), share(FREE="84"), share(0.9, FREE="84")) == ("0.7", "0.54", "0.9")
    assert share(CAPABILITY="12.0") == "None"
    assert "no memory for a model: 17.0 GiB" in python(START.format(""), FREE="17").stderr
    assert "not a number" in python(START.format(""), ARCHWRIGHT_MEMORY_RESERVE="lots").stderr


def test_compile_jobs_fit_beside_the_model_unless_the_user_chose(python):
    code = f"{START.format('')}; import os; print(os.environ['MAX_JOBS'])"
    ours = {"MAX_JOBS": "3", "ARCHWRIGHT_DEFAULT_JOBS": "3"}
    assert python(code, **ours).stdout.split()[1] == "2"
    assert python(code, **ours, FREE="84").stdout.split()[1] == "1"
    assert python(code, MAX_JOBS="5", FREE="84").stdout.split()[1] == "5"


def test_a_stopped_server_has_a_status_of_its_own_and_leaves_nothing(python):
    ended = python("vllm.launch", **SHORT)
    assert (ended.returncode, ended.stderr.count("could freeze")) == (50, 1)
    assert all(map(has_ended, pids(ended).values()))


def test_memory_is_watched_only_where_it_is_shared(python):
    for env in ({**SHORT, "CAPABILITY": "12.0"}, {"ARCHWRIGHT_MEMORY_RESERVE": "0"}):
        ended = python("vllm.launch", "time.sleep(1)", **env)
        assert (ended.returncode, ended.stderr) == (0, "")


@pytest.mark.parametrize("end", ["os.kill(os.getpid(), 9)", "os.kill(os.getppid(), 9)"])
def test_a_killed_worker_or_server_leaves_nothing_on_any_gpu(python, end):
    ended = python("vllm.launch", f"{end}; time.sleep(60)", CAPABILITY="12.0")
    assert [has_ended(pid) for pid in pids(ended).values()] == [True, True]


def test_a_notebook_and_its_other_children_outlive_a_stop(python):
    code = "from vllm.launch import *; own = child('gcc'); run(); time.sleep(0.5)"
    ended = python(f"{code}; print('own', own.poll()); own.kill()", **SHORT)
    assert (ended.returncode, pids(ended)["own"]) == (0, "None")
    assert "could freeze" in ended.stderr
    assert has_ended(pids(ended)["compiler"])


def test_an_engine_inside_the_users_process_takes_only_that_along(python):
    code = "from vllm.launch import *; print('own', child('gcc').pid, flush=True)"
    ended = python(f"{code}; run(own_process=False)", **SHORT)
    assert ended.returncode == 50
    own = pids(ended)["own"]
    assert not has_ended(own, seconds=0.2)
    subprocess.run(["kill", own], check=True)


@pytest.mark.parametrize("end", ["worker.shutdown()", "del worker"])
def test_the_guard_leaves_with_the_engine(python, end):
    code = f"""{START.format(0.5)}
from vllm.launch import *
worker = Worker(); worker.init_device()
print(len(open(f"/proc/self/task/{{os.getpid()}}/children").read().split()))
{end}
os.waitpid(-1, os.WNOHANG)"""
    ended = python(code, ARCHWRIGHT_MEMORY_RESERVE="0.001")
    assert (ended.stdout.split(), "No child processes" in ended.stderr) == (["0.5", "1"], True)


def test_usage_statistics_are_off_unless_the_user_turns_them_on(python):
    def off(**env):
        return python("import os; print(os.getenv('VLLM_NO_USAGE_STATS'))", **env).stdout == "1\n"

    assert [off(), off(DO_NOT_TRACK="true"), off(VLLM_NO_USAGE_STATS="")] == [True] * 3
    assert [off(VLLM_NO_USAGE_STATS="0"), off(DO_NOT_TRACK="0")] == [False] * 2


def test_installing_again_brings_todays_hook(python):
    record = json.loads(python.runtime.record_path.read_text())
    del record["shared_memory"]
    python.runtime.record_path.write_text(json.dumps(record))
    (python.site / "_archwright/startup.py").write_text("def prepare(): pass")
    (python.site / "_archwright/limits.py").unlink()
    assert python(START.format("")).stdout == "None\n"
    assert install(python.wheel, python.runtime.folder).findings == ()
    assert python(START.format("")).stdout == "0.7\n"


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
