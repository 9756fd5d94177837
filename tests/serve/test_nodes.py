import socket
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

from archwright.core.errors import ArchwrightError, InputError
from archwright.engine.settings import plan_serving
from archwright.gpu.catalog import find_gpu
from archwright.serve.nodes import Node, describe, find_node, meet

LINK = "192.168.100.1,192.168.100.2"


@pytest.fixture
def second_spark(tmp_path, monkeypatch):
    """Both halves of port 1 have addresses; so has one half of port 0, for another network."""
    devices = {
        "enp1s0f1np1": ("rocep1s0f1", "p1", "192.168.100.2"),
        "enP2p1s0f1np1": ("roceP2p1s0f1", "p1", "192.168.101.2"),
        "enp1s0f0np0": ("rocep1s0f0", "p0", "192.168.7.2"),
    }
    addresses = {}
    for name, (device, port, address) in devices.items():
        (tmp_path / "sys/class/infiniband" / device / "device/net" / name).mkdir(parents=True)
        (tmp_path / "sys/class/net" / name).mkdir(parents=True)
        (tmp_path / "sys/class/net" / name / "phys_port_name").write_text(port)
        addresses[name] = [SimpleNamespace(family=socket.AF_INET, address=address)]
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: addresses)
    return tmp_path


def test_a_machine_finds_its_rank_and_both_halves_of_its_link(second_spark):
    node = find_node(" 192.168.100.1, 192.168.100.2,", second_spark)
    assert node.variables == {
        "VLLM_HOST_IP": "192.168.100.2",
        "GLOO_SOCKET_IFNAME": "enp1s0f1np1",
        "NCCL_SOCKET_IFNAME": "=enp1s0f1np1",
        "NCCL_IB_HCA": "=roceP2p1s0f1,rocep1s0f1",
    }
    assert "tensor-parallel-size" not in node.options({"pipeline-parallel-size": "2"})
    with pytest.raises(InputError, match="sets --nnodes"):
        node.options({"nnodes": "3"})


def test_the_command_of_the_second_machine(archwright, runtime, second_spark):
    shown = archwright(
        "serve", "./m", "--venv", runtime.folder, "--nodes", LINK, "--dry-run"
    ).stdout
    assert shown.startswith("VLLM_HOST_IP=192.168.100.2 ")
    assert "--nnodes 2 --node-rank 1 --master-addr 192.168.100.1 --tensor-parallel-size 2" in shown
    assert "--headless" in shown


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "cannot read"),
        ("spark-1,spark-2", "cannot read"),
        ("192.168.100.2,192.168.100.2", "two or more"),
        ("192.168.5.1,192.168.5.2", "exactly one"),
        ("192.168.100.2,192.168.101.2", "exactly one"),
    ],
)
def test_wrong_addresses(second_spark, text, cause):
    with pytest.raises(InputError, match=cause):
        find_node(text, second_spark)


def meeting(*descriptions):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    nodes = [Node(("127.0.0.1", "127.0.0.2"), rank, "lo", ()) for rank in (0, 1)]
    wait = 60 if descriptions[1:] else 0.1
    with ThreadPoolExecutor() as pool:
        pairs = zip(nodes, descriptions, strict=False)
        return [job.exception() for job in [pool.submit(meet, *p, port, wait) for p in pairs]]


def test_machines_that_differ_are_both_told(runtime):
    def described(*arguments):
        return describe(runtime, plan_serving("0.35.0", find_gpu("gb10"), "m", arguments))

    first = described("--api-key", "s3cret", "--port", "8001")
    assert meeting(first, described()) == [None, None]

    (runtime.site / "torch-2.14.0.dist-info").rename(runtime.site / "torch-2.15.0.dist-info")
    for error in meeting(first, described("--max-model-len", "4096")):
        assert error.message.splitlines()[1:] == [
            "  --max-model-len: auto on 127.0.0.1, 4096 on 127.0.0.2",
            "  torch: 2.14.0 on 127.0.0.1, 2.15.0 on 127.0.0.2",
        ]


def test_a_machine_that_never_comes():
    (error,) = meeting({})
    assert isinstance(error, ArchwrightError)
    assert "cannot meet 127.0.0.2" in error.message
