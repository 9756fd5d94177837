"""Today's hook in the official wheel's environment, with the real vLLM on a virtual GB10."""

import json
import re

import psutil
import pytest

from archwright.core import process
from archwright.core.machine import host_cpu
from archwright.environment.create import write_hook
from archwright.environment.hook.memory import STOPPED_STATUS, memory_share
from archwright.environment.layout import Runtime
from archwright.gpu.catalog import find_driver
from archwright.recipe.catalog import find_recipe
from archwright.rehearse import engine_from_wheel, find_hardware, virtual_gpu

pytestmark = [pytest.mark.toolchain, pytest.mark.xdist_group("rehearse")]

MODEL = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "num_hidden_layers": 1}


def with_todays_hook(cached, folder):
    """An environment of links to the cached one, which must not be changed."""
    site = folder / cached.site.relative_to(cached.folder)
    site.mkdir(parents=True)
    for source, target in ((cached.site, site), (cached.folder, folder)):
        for path in source.iterdir():
            if not path.name.startswith(("_archwright", "archwright-")) and path.name != "lib":
                (target / path.name).symlink_to(path)
    write_hook(Runtime(folder), cached.record())
    return Runtime(folder)


def test_a_server_is_sized_from_free_memory_and_stopped_by_the_guard(tmp_path):
    # The hook sees the virtual machine's memory, and the guard the real one's, which is too little.
    reserve = psutil.virtual_memory().total // 10**9 + 1
    if reserve > 100:
        pytest.skip("this machine has as much memory as a Spark")
    engine = engine_from_wheel(find_recipe("12.1a", cpu=host_cpu()).lock().official)
    engine.install()
    runtime = with_todays_hook(Runtime(engine.folder), tmp_path / "env")
    (tmp_path / "config.json").write_text(json.dumps(MODEL))
    serve = [runtime.python, "-m", "vllm.entrypoints.cli.main", "serve", tmp_path]
    serve += ["--load-format=dummy", "--skip-tokenizer-init", f"--uds={tmp_path / 's'}"]
    with virtual_gpu(engine, find_hardware("gb10"), find_driver(595)) as gpu:
        variables = process.listed_environment(**gpu.variables)
        variables["ARCHWRIGHT_MEMORY_RESERVE"] = str(reserve)
        ended = process.run(serve, env=variables, check=False, timeout=600)
    assert ended.returncode == STOPPED_STATUS, ended.output
    assert "could freeze" in ended.output
    said = re.search(r"utilization (\S+), .* (\S+) GiB of (\S+) GiB", ended.output)
    share, available, total = map(float, said.groups())
    assert total > 100
    expected = memory_share(int(total * 2**30), int(available * 2**30), reserve * 10**9)
    assert share == pytest.approx(expected, abs=0.011)
