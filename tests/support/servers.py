"""An environment whose `vllm` is a small program, for tests that run `serve` as a process."""

import socket
import sys

from archwright.core.machine import host_cpu
from archwright.environment.layout import Record, Runtime

PROGRAM = [sys.executable, "-m", "archwright"]
VLLM = '''
"""Binds at once and listens later, as vLLM does. It prints the signals that it gets."""
import os, signal, socket, socketserver, subprocess, sys, time
from http.server import BaseHTTPRequestHandler

def option(name):
    return sys.argv[sys.argv.index(name) + 1] if name in sys.argv else None

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        healthy = not os.path.exists("unhealthy")
        print("asked", self.path, self.headers.get("Authorization"), body.decode(), flush=True)
        self.wfile.write(b"HTTP/1.0 %d X\\r\\n\\r\\n" % (200 if healthy else 503))
    do_POST = do_GET

for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
    signal.signal(number, lambda got, _: os.write(1, b"signal %d\\n" % got))
signal.signal(signal.SIGUSR1, lambda *_: os._exit(7))
print("pid", os.getpid(), flush=True)
exec(os.environ.get("VLLM_SCRIPT", ""))
if option("--uds"):
    socketserver.UnixStreamServer(option("--uds"), Handler).serve_forever()
socketserver.TCPServer.allow_reuse_address = True
socketserver.TCPServer((option("--host"), int(option("--port"))), Handler).serve_forever()
'''


def small_environment(folder):
    runtime = Runtime(folder)
    (folder / "lib/python3.12/site-packages").mkdir(parents=True)
    runtime.bin.mkdir()
    (runtime.bin / "vllm").write_text(f"#!{sys.executable} -S\n{VLLM}")
    (runtime.bin / "vllm").chmod(0o755)
    wheel = f"vllm-0.35.0-cp38-abi3-linux_{host_cpu()}.whl"
    record = Record(
        wheel=wheel, sha256="0" * 64, arch="12.1a", cpu=host_cpu(), environment={}, compile_share=1
    )
    runtime.record_path.write_text(record.model_dump_json())
    return runtime


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return holder.getsockname()[1]
