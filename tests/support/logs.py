"""Sample logs, and the forms in which people paste them."""

import gzip
import json
import textwrap
from pathlib import Path

import tomli

SAMPLES = tomli.loads(Path(__file__).with_name("log_samples.toml").read_text())
"""For each area, a log for each rule that leads there."""
PART_SAMPLES = tomli.loads(Path(__file__).with_name("part_samples.toml").read_text())

START = """\
INFO 03-04 10:00:00 [__init__.py:216] Automatically detected platform cuda.
/env/torch/cuda/__init__.py:63: FutureWarning: The pynvml package is deprecated.
  import pynvml  # type: ignore[import]
(APIServer pid=1) INFO 03-04 10:00:01 [utils.py:233] non-default args: {'max_model_len': 8192}
spark:41:41 [0] NCCL INFO NET/Plugin: libnccl-net.so: cannot open shared object file: No such file
(EngineCore pid=41) WARNING 03-04 10:00:09 [fused_moe.py:798] Using default MoE config.
Loading safetensors checkpoint shards:  50% 1/2 [00:03<00:03]\r\
Loading safetensors checkpoint shards: 100% 2/2 [00:06<00:00]
(EngineCore pid=41) INFO 03-04 10:00:30 [gpu_worker.py:298] Available KV cache memory: 61.20 GiB
(APIServer pid=1) INFO:     Application startup complete.
"""
TRAFFIC = """\
(APIServer pid=1) INFO 03-04 10:01:00 [loggers.py:127] Avg generation throughput: 41.7 tokens/s
(APIServer pid=1) INFO:     10.0.0.7:51234 - "POST /v1/chat/completions HTTP/1.1" 200 OK
"""
BUILD = """\
-- Performing Test CMAKE_HAVE_LIBC_PTHREAD - Failed
-- Could NOT find nvtx3 (missing: nvtx3_dir)
-- Not building Machete kernels as no compatible archs found in CUDA target architectures
[3/90] Building CUDA object CMakeFiles/_C.dir/csrc/error_handling.cu.o
/src/csrc/cache.cu(88): warning #177-D: variable "error" was declared but never referenced
ptxas info    : 0 bytes gmem
[4/90] c++ -Werror=return-type -Wno-error -c bindings.cpp
"""
BUILT = "Successfully built vllm\n"

LOGS = Path(__file__).parents[1] / "check" / "logs"
EXPECTED = json.loads((LOGS / "expected.json").read_text())


def public_cases():
    """The logs from public reports, as `{name: (area, log)}`."""
    return {name: (case["area"], (LOGS / name).read_text()) for name, case in EXPECTED.items()}


def run(arguments, release="0.35.0"):
    """The lines with which a server begins."""
    prefix = "(APIServer pid=1) INFO 03-04 10:00:01 [utils.py:233]"
    return f"{prefix} vLLM API server version {release}\n{prefix} non-default args: {arguments}\n"


def _each(template):
    return lambda text: "".join(template.format(line) for line in text.splitlines())


def _folded(text, width):
    lines = text.splitlines()
    return "\n".join(line[at : at + width] for line in lines for at in range(0, len(line), width))


def _wrapped(text, width):
    return "\n".join(textwrap.fill(line, width) for line in text.splitlines())


def _docker_json(text):
    records = ({"log": f"{line}\n", "stream": "stderr"} for line in text.splitlines())
    return "\n".join(json.dumps(record, separators=(",", ":")) for record in records)


_PREFIX = "(Worker_TP0 pid=77) ERROR 03-04 10:02:03 [multiproc_executor.py:671] "
_prefixed = _each(_PREFIX + "{}\n")

FORMS = {
    "plain": str,
    "prefixed": _prefixed,
    "docker-build": _each("#14 812.3 {}\n"),
    "syslog": _each("Mar  4 10:02:03 spark vllm[77]: [rank0]: {}\n"),
    "journalctl": _each("2026-03-04T10:02:03+01:00 spark-0a1b.lab.example build.sh[7712]: {}\n"),
    "pod": _each(
        f"[pod/{'vllm-wheel-builder-' * 5}7d9f8-x2k4q/main] 2026-03-04T10:02:03.1Z {{}}\n"
    ),
    "docker-json": _docker_json,
    "coloured": _each("\x1b[1;36m(EngineCore pid=7)\x1b[0;0m \x1b[31m{}\x1b[0m\n"),
    "lost-escapes": _each("[1;36m(EngineCore pid=7)[0;0m {}\n"),
    "progress-bars": _each("Capturing: 10%|█ | 1/10\rCapturing: 20%|██ | 2/10\r{}\n"),
    "interleaved": _each("".join(f"(Worker pid={pid}) {{0}}\n" for pid in (5, 6, 7))),
    "folded": lambda text: _folded(text, 47),
    "prefixed-folded": lambda text: _folded(_prefixed(text), 80),
    "wrapped": lambda text: _wrapped(text, 60),
    "wrapped-prefixed": lambda text: _prefixed(_wrapped(text, 50)),
    "one-line": lambda text: " ".join(text.splitlines()),
    "buried": lambda text: START + TRAFFIC * 30 + text + TRAFFIC * 30,
    "buried-before-start": lambda text: BUILD + text + START + TRAFFIC,
    "buried-in-build": lambda text: BUILD * 5 + text + BUILD * 5,
    "buried-one-line": lambda text: " ".join((START + TRAFFIC + text + TRAFFIC).splitlines()),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "curly-quotes": lambda text: text.replace(" '", " \u2018").replace("'", "\u2019"),
    "windows-1252": lambda text: text.replace("'", "\u2019").encode("cp1252", errors="replace"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-unmarked": lambda text: text.encode("utf-16-be"),
    "utf-16-then-utf-8": lambda text: "Starting\r\n".encode("utf-16") + text.encode(),
    "utf-8-then-utf-16": lambda text: b"Starting the server\n" + text.encode("utf-16"),
    "stray-bytes": lambda text: b"\x80\xfe\0\n" + text.encode().replace(b"\n", b"\xff\0\n"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


def in_form(name, text):
    changed = FORMS[name](text)
    return changed if isinstance(changed, bytes) else changed.encode()
