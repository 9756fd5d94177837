"""Times a first `serve` on a virtual Spark, beside the download of its weights from a slow Hub.

    python benchmarks/first_start.py SECONDS

The Hub is local, and takes SECONDS to send a made-up Qwen3-0.6B: 800 stand for 20 GB at 25 MB/s.
archwright's cache holds only the package files. It exits with 1 if the start takes more than 1.2
times the longer of the download and the other work.
"""

import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from virtual_spark import virtual_spark

from archwright.store import cache

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.checkpoints import DENSE, repository, tensors_of
from support.hub import Hub
from support.servers import PROGRAM, free_port

MODEL = DENSE | {
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151936,
    "max_position_embeddings": 40960,
    "tie_word_embeddings": True,
}
CHUNK = 1 << 20


class Link:
    """One line that all connections share."""

    def __init__(self, bytes_per_second):
        self.rate, self.busy_seconds, self.lock = bytes_per_second, 0.0, threading.Lock()

    def write(self, stream, body):
        for start in range(0, len(body), CHUNK):
            chunk = body[start : start + CHUNK]
            with self.lock:
                time.sleep(seconds := len(chunk) / self.rate)
                self.busy_seconds += seconds
            stream.write(chunk)


def time_serve(variables, folder):
    """The seconds until the server is ready, and those of them spent waiting for the weights."""
    command = [*PROGRAM, "serve", "a/b", "--yes", f"--port={free_port()}", "--skip-tokenizer-init"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    began, waiting, waited = time.monotonic(), None, 0.0
    with subprocess.Popen(command, env=variables, cwd=folder, **pipes) as server:
        for line in server.stdout:
            print(f"{(now := time.monotonic() - began):5.0f}  {line}", end="", file=sys.stderr)
            if line.startswith("==> Downloading the weights"):
                waiting = now
            elif waiting and "done in" in line:
                waiting, waited = None, now - waiting
            elif "Ready at" in line:
                server.terminate()
                server.communicate()
                return now, waited
    raise SystemExit("the server did not start")


def main(seconds):
    files = repository(MODEL, tensors_of(MODEL), shards=4)
    link = Link(sum(len(each) for each in files.values()) / float(seconds))
    with Hub() as hub, virtual_spark("595") as spark, tempfile.TemporaryDirectory() as folder:
        hub.add("a/b", files)
        hub.write = link.write
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        (own_cache := Path(folder, "cache")).mkdir()
        subprocess.run(["cp", "-al", cache.area("downloads"), own_cache], check=True)
        places = ("HF_HOME", "XDG_CACHE_HOME", "XDG_STATE_HOME", "XDG_DATA_HOME")
        own = {name: f"{folder}/{name}" for name in places}
        own |= {"ARCHWRIGHT_CACHE": str(own_cache), "HF_ENDPOINT": hub.url, "no_proxy": "127.0.0.1"}
        whole, waited = time_serve(spark | own, folder)
    download, work = link.busy_seconds, whole - waited
    ratio = whole / max(download, work)
    print(f"ready after {whole:.0f} s; download {download:.0f} s, work {work:.0f} s: {ratio:.2f}")
    return int(ratio > 1.2)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
