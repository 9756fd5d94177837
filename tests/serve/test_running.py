"""`serve` as the parent of a server: what the user sees, and what a calling program relies on."""

import json
import os
import signal
import socket
import subprocess
import threading
from pathlib import Path

import psutil
import pytest

from archwright.core.errors import InputError
from archwright.serve import server_log
from archwright.serve.endpoint import Endpoint, endpoint_of
from archwright.serve.server_log import ServerLog
from programs import need
from support.processes import has_ended
from support.servers import PROGRAM, free_port, small_environment

PTX = (
    "torch.AcceleratorError: CUDA error: "
    "the provided PTX was compiled with an unsupported toolchain."
)


@pytest.fixture
def serve(tmp_path, empty_cache, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("no_proxy", "*")
    small_environment(tmp_path / "vllm-env")
    Path("it's").mkdir()
    Path("it's/config.json").write_text('{"model_type": "llama"}')
    running = []

    def start(*words, script="", under=()):
        command = [*under, *PROGRAM, "serve", "./it's", "--port", str(free_port()), *words]
        running.append(
            subprocess.Popen(
                command,
                env=os.environ | {"VLLM_SCRIPT": script},
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
        )
        return running[-1]

    (deadline := threading.Timer(90, lambda: [each.kill() for each in running])).start()
    yield start
    deadline.cancel()
    for each in running:
        each.kill()
        each.communicate()


def until(stream, start):
    return next(line for line in stream if line.startswith(start)).strip()


def test_the_ready_line_has_a_request_that_works_and_no_key(serve, monkeypatch):
    need("curl")
    Path("unhealthy").touch()
    server = serve("--api-key", "s3cret", "--uds", "a socket")
    for _ in range(2):
        until(server.stdout, "asked /health")
    Path("unhealthy").unlink()
    address, _, request = until(server.stderr, "Ready").partition(". Try: ")
    assert (address, "s3cret" in request) == ("Ready at unix:a socket", False)
    monkeypatch.setenv("VLLM_API_KEY", "s3cret")
    subprocess.run(request, shell=True, check=True, cwd="/", capture_output=True)
    body = until(server.stdout, "asked /v1/completions Bearer s3cret").split(" ", 4)[4]
    assert json.loads(body)["model"] == "./it's"


def test_each_signal_arrives_once_and_the_status_comes_back(serve):
    server = serve()
    pid = int(until(server.stdout, "pid").split()[1])
    until(server.stderr, "Ready at http://127.0.0.1:")
    until(server.stdout, "asked")
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        os.killpg(server.pid, number)  # As a terminal does.
        assert server.stdout.readline() == f"signal {number:d}\n"
    server.send_signal(signal.SIGTSTP)
    os.waitpid(server.pid, os.WUNTRACED)
    while psutil.Process(pid).status() != psutil.STATUS_STOPPED:
        pass
    server.send_signal(signal.SIGCONT)
    server.send_signal(signal.SIGUSR1)
    assert (server.communicate(), server.returncode) == (("", ""), 7)


def test_the_server_and_its_children_die_with_archwright(serve):
    server = serve(script="print('child', subprocess.Popen(['sleep', '99']).pid, flush=True)")
    pids = [until(server.stdout, name).split()[1] for name in ("pid", "child")]
    until(server.stderr, "Ready")
    server.kill()
    assert all(map(has_ended, pids))


def test_a_death_is_diagnosed_and_its_log_holds_no_secret(serve, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "t0ken value")
    Path("c.yaml").write_text("api-key: [s3cret]")
    script = f"print('s3cret, t0ken value'); sys.exit({PTX!r})"
    server = serve("--json", "--config", "c.yaml", script=script)
    out, err = server.communicate()
    assert (server.returncode, json.loads(out)["ok"], "Ready" in err) == (1, True, False)
    assert "Deciding lines" in err.partition(PTX)[2]
    assert "error: the server exited with status 1 before it was ready" in err
    log = Path(err.rpartition("log: ")[2].strip())
    assert ("***, ***" in log.read_text(), log.stat().st_mode & 0o077) == (True, 0)


@pytest.mark.parametrize(
    ("script", "status", "said"),
    [
        ("sys.exit(50)", 50, "the memory guard stopped the server"),
        ("os.write(1, bytes(9999)); os.kill(os.getpid(), 9)", -9, "the server was killed"),
    ],
)
def test_a_headless_server_ends_as_it_would_alone(serve, script, status, said):
    server = serve("--headless", script=script)
    err = server.communicate()[1]
    assert (server.returncode, said in err, "takes no requests" in err) == (status, True, True)


def test_as_a_containers_first_process_it_reaps_orphans_and_passes_signals_on(serve):
    need("unshare")
    under = ("unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc")
    if subprocess.run([*under, "true"]).returncode:
        pytest.skip("this machine allows no namespaces")
    script = (
        "orphan = int(subprocess.check_output('sleep 0.1 & echo $!', shell=True))\n"
        "while os.path.exists(f'/proc/{orphan}'): time.sleep(0.05)\n"
        "signal.signal(15, signal.SIG_DFL)"
    )
    server = serve(script=script, under=under)
    until(server.stderr, "Ready")
    psutil.Process(server.pid).children()[0].terminate()
    assert server.wait() == 128 + signal.SIGTERM


def test_a_taken_port_is_refused_before_any_set_up(archwright, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("config.json").write_text('{"model_type": "llama"}')
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        refused = archwright("serve", tmp_path, "--port", port)
        assert (refused.status, f"port {port} is already in use" in refused.stderr) == (2, True)
        secure = Endpoint("127.0.0.1", port, scheme="https")
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
            assert (secure.is_served_by(os.getpid()), secure.is_served_by(bystander.pid)) == (1, 0)


@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
def test_a_loading_server_holds_its_address_and_a_dead_one_does_not(family, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    endpoint = Endpoint("127.0.0.1", free_port(), "s" if family == socket.AF_UNIX else None)
    address = endpoint.file or (endpoint.host, endpoint.port)
    with socket.socket(family) as client, socket.socket(family) as server:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server.bind(address)
        with pytest.raises(InputError, match="already in use"):
            endpoint.require_free()
        server.listen()
        client.connect(address)
        server.accept()[0].close()
    endpoint.require_free()
    Path("s").write_text("the user's")
    with pytest.raises(InputError, match="already in use"):
        Endpoint("", 0, "s").require_free()


def test_addresses():
    secure = endpoint_of({"host": "::", "port": "8443", "ssl-certfile": "c"})
    assert (str(secure), secure.local_url) == ("https://[::]:8443", "https://[::1]:8443")
    for port in ("x", "-1", "65536", True):
        with pytest.raises(InputError, match="--port must be"):
            endpoint_of({"port": port})


def test_the_log_is_bounded_and_keeps_both_ends():
    log = ServerLog(["--api-key", "s3cret-key"], {})
    log.add(1, b"first s3cr")
    log.add(2, b"between\n")
    log.add(1, b"et-key\n" + b"x" * 29_995 + b" s3cret-key")
    for _ in range(40):
        log.add(1, b"y" * 60_000)
        log.add(2, (b"a line " * 100 + b"\n") * 100)
    log.add(1, b"\nlast\n")
    text = log.text()
    assert len(text) < server_log.HEAD_BYTES + server_log.TAIL_BYTES + 100
    assert (text[:17], text[-5:], "s3c" in text) == ("between\nfirst ***", "last\n", False)
