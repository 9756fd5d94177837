"""Stands in for `vllm serve`. The model's name says how it misbehaves."""

import base64
import json
import os
import signal
import subprocess
import sys
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MODEL = sys.argv[2]


def option(name):
    return sys.argv[sys.argv.index(name) + 1]


def colour_of(address):
    png = base64.b64decode(address.partition(",")[2])
    rows = zlib.decompress(png[png.index(b"IDAT") + 4 : -16])
    red, _, blue = rows[120 * 961 + 1 + 140 * 3 :][:3]
    return "Red" if red > blue or "blind" in MODEL else "Blue"


def answer(content):
    if "empty" in MODEL:
        return None
    if "garbled" in MODEL:
        return "!!!!"
    if isinstance(content, list):
        return colour_of(content[0]["image_url"]["url"])
    return "Paris." if "France" in content else "42"


class Handler(BaseHTTPRequestHandler):
    def reply(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        self.reply(200, {})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "broken" in MODEL:
            return self.reply(500, {"error": "EngineDeadError"})
        text = answer(request["messages"][0]["content"])
        choice = {"message": {"content": "OK" if "planted" in MODEL else text}}
        choice["logprobs"] = {"content": [{"top_logprobs": [text]}]}
        return self.reply(200, {"choices": [choice], "usage": {"completion_tokens": 7}})


def main():
    sys.stdout.write(f"arguments: {' '.join(sys.argv[1:])}\n")
    sys.stdout.flush()
    if "ptx" in MODEL:
        sys.exit(
            "torch.AcceleratorError: CUDA error: "
            "the provided PTX was compiled with an unsupported toolchain."
        )
    if "leaky" in MODEL:
        subprocess.Popen(["sleep", "10"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    stubborn, status = "stubborn" in MODEL, 3 if "unclean" in MODEL else 0
    signal.signal(signal.SIGTERM, signal.SIG_IGN if stubborn else lambda *_: os._exit(status))
    ThreadingHTTPServer((option("--host"), int(option("--port"))), Handler).serve_forever()


if __name__ == "__main__":
    main()
