"""Starts `vllm serve` on loopback, chats with it through the OpenAI API, and shuts it down."""

import base64
import json
import re
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from . import picture
from .verdict import Failure, require

if TYPE_CHECKING:
    from .checkpoints import Spec

QUESTIONS = {
    "What is the capital of France? Answer in one word.": "Paris",
    "What is 17 + 25? Answer in digits.": "42",
}
COLOUR_QUESTION = "What colour is the circle? Answer in one word."
SHUTDOWN_SECONDS = 60
_HOST, _NAME = "127.0.0.1", "smoke"


class Client:
    def __init__(self, port: int) -> None:
        self._address = f"http://{_HOST}:{port}"
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def is_ready(self) -> bool:
        with suppress(OSError), self._opener.open(f"{self._address}/health", timeout=5):
            return True
        return False

    def chat(self, content: object, max_tokens: int, **options: Any) -> Any:
        messages = [{"role": "user", "content": content}]
        body = {"model": _NAME, "messages": messages, "max_tokens": max_tokens, "temperature": 0}
        request = urllib.request.Request(
            f"{self._address}/v1/chat/completions",
            json.dumps({**body, **options}).encode(),
            {"Content-Type": "application/json"},
        )
        try:
            with self._opener.open(request) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            detail = error.read(400).decode(errors="replace")
            raise Failure(f"a chat got HTTP {error.code}: {detail}") from None


def _free_port() -> int:
    with socket.socket() as listener:
        listener.bind((_HOST, 0))
        return int(listener.getsockname()[1])


@contextmanager
def _server(model: str, arguments: list[str]) -> Iterator[Client]:
    """It stays in our process group, which the launcher kills at the time limit."""
    port = _free_port()
    where = ["--host", _HOST, "--port", str(port), "--served-model-name", _NAME]
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", model]
    server, client = subprocess.Popen([*command, *arguments, *where]), Client(port)
    try:
        while not client.is_ready():
            require(server.poll() is None, f"vllm serve ended with status {server.returncode}")
            time.sleep(0.2)
        yield client
        _shut_down(server)
    finally:
        server.kill()


def _shut_down(server: "subprocess.Popen[bytes]") -> None:
    require(server.poll() is None, f"vllm serve ended early, with status {server.returncode}")
    children = psutil.Process(server.pid).children(recursive=True)
    server.terminate()
    try:
        status = server.wait(SHUTDOWN_SECONDS)
    except subprocess.TimeoutExpired:
        raise Failure(f"vllm serve still ran {SHUTDOWN_SECONDS} s after SIGTERM") from None
    require(status in (0, -signal.SIGTERM), f"vllm serve shut down with status {status}")
    deadline = time.monotonic() + SHUTDOWN_SECONDS / 4
    while left := [child.pid for child in children if _is_alive(child)]:
        require(time.monotonic() < deadline, f"vllm serve left processes behind: {left}")
        time.sleep(0.1)


def _is_alive(child: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return child.is_running() and child.status() != psutil.STATUS_ZOMBIE
    return False


def _with_image(colour: str) -> list[dict[str, Any]]:
    address = "data:image/png;base64," + base64.b64encode(picture.disc_png(colour)).decode()
    return [
        {"type": "image_url", "image_url": {"url": address}},
        {"type": "text", "text": COLOUR_QUESTION},
    ]


def _expect(reply: Any, question: str, answer: str) -> None:
    content = (reply["choices"][0]["message"].get("content") or "").strip()
    require(content, f"the final content is empty for {question!r}")
    found = re.search(rf"\b{answer}\b", content, re.IGNORECASE)
    require(found, f"expected {answer!r} for {question!r}, but got {content[:200]!r}")


def _speed(client: Client, requests: int, tokens: int) -> float:
    def story(number: int) -> int:
        reply = client.chat(f"Tell a long story about the number {number}.", tokens)
        return int(reply["usage"]["completion_tokens"])

    started = time.monotonic()
    with ThreadPoolExecutor(requests) as pool:
        return sum(pool.map(story, range(requests))) / (time.monotonic() - started)


def real_model(model: str, arguments: list[str], images: bool) -> str:
    """Known answers, and then the speed of one request and of eight at once."""
    with _server(model, arguments) as client:
        for question, answer in QUESTIONS.items():
            _expect(client.chat(question, 2048), question, answer)
        for colour in picture.COLOURS if images else ():
            _expect(client.chat(_with_image(colour), 2048), COLOUR_QUESTION, colour)
        alone, together = _speed(client, 1, 256), _speed(client, 8, 256)
    asked = "text and images" if images else "text"
    return f"right answers on {asked}; {alone:.1f} tokens/s alone, {together:.1f} for 8 at once"


def planted_reply(model: str, arguments: list[str], images: bool, reply: str) -> str:
    """A small checkpoint gives one reply to everything, so an image shows only in its odds."""
    with _server(model, arguments) as client:
        with ThreadPoolExecutor() as pool:
            replies = list(pool.map(lambda question: client.chat(question, 32), QUESTIONS))
        for question, answer in zip(QUESTIONS, replies, strict=True):
            _expect(answer, question, reply)
        odds = []
        for colour in picture.COLOURS if images else ():
            answer = client.chat(_with_image(colour), 32, logprobs=True, top_logprobs=5)
            _expect(answer, COLOUR_QUESTION, reply)
            odds.append(answer["choices"][0]["logprobs"]["content"][0]["top_logprobs"])
        require(not odds or odds[0] != odds[1], "two different images gave the same odds")
    return f"chats with {'text and images' if images else 'text'} get the reply; clean shutdown"


def small_model(spec: "Spec", folder: str, arguments: list[str]) -> str:
    from . import architectures, checkpoints

    images = checkpoints.make(spec, Path(folder)).processor is not None
    return planted_reply(folder, arguments, images, architectures.REPLY)
