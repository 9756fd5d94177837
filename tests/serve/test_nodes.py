import socket
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

from archwright.core.errors import ArchwrightError, InputError
from archwright.engine.request import ModelRequest, read_request
from archwright.engine.settings import choose_settings
from archwright.gpu.target import choose_target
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
    assert "tensor-parallel-size" not in node.options(ModelRequest("m", ("-pp", "2")))
    with pytest.raises(InputError, match="sets --nnodes"):
        node.options(ModelRequest("m", ("--nnodes", "3")))


def test_the_command_of_the_second_machine(archwright, runtime, second_spark, hub):
    commit = hub.add("a/b", {"config.json": {"model_type": "llama"}})
    shown = archwright(
        "serve", "a/b", "--venv", runtime.folder, "--nodes", LINK, "--dry-run"
    ).stdout
    assert f"--revision {commit}" in shown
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


@pytest.fixture
def described(runtime, hub):
    hub.add("a/m", model("weights"))

    def describe_start(*words):
        request = read_request(words if words and not words[0].startswith("-") else ["a/m", *words])
        return describe(runtime, choose_settings(request, "0.35.0", choose_target("gb10")))

    return describe_start


def model(weights):
    return {"config.json": '{"model_type": "llama"}', "model.safetensors": weights}


def test_models_are_compared_by_content_and_not_by_name(described, hub, tmp_path):
    def folder(name, weights):
        (tmp_path / name).mkdir(parents=True)
        for file, text in model(weights).items():
            (tmp_path / name / file).write_text(text)
        return str(tmp_path / name)

    hub.add("b/m", model("tuned!!"))
    hub.add("a/m", model("older!!"), revision="v1")
    same, tuned = folder("1/model", "weights"), folder("2/model", "tuned!!")
    assert described("a/m") == described(same) == described(folder("other", "weights"))
    assert described("--spec-model", "a/m") == described("--spec-model", same)
    assert described("--spec-model", same) != described("--spec-model", tuned)
    for words in (["b/m"], [tuned], ["a/m", "--revision", "v1"]):
        for error in meeting(described(same), described(*words)):
            assert "the model's model.safetensors: " in error.message


def test_no_secret_goes_to_the_other_machine(described):
    inner = '{"extra": {"password": "s3cret", "url": "redis://me:s3cret@host"}}'
    sent = described("--api-key", "s3cret", "s3cret", "--kv-transfer-config", inner)
    assert ("s3cret" in str(sent), "redis" in str(sent)) == (False, True)


def test_machines_that_differ_are_both_told(runtime, described):
    first = described("--api-key", "s3cret", "--port", "8001", "--gpu-memory-utilization", "0.5")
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
