"""Runs a prepared server, says when it is ready, and works out why it died."""

import json
import os
import shlex
import signal
import socket
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from archwright.check.diagnose import Diagnosis, diagnose_text
from archwright.core.errors import InputError
from archwright.core.files import digest_of
from archwright.environment.hook.memory import STOPPED_STATUS
from archwright.serve.launch import Launch
from archwright.serve.server_log import ServerLog, write_private
from archwright.serve.supervisor import Exit, supervise
from archwright.store import cache

_QUESTION = "Why is the sky blue?"


@dataclass(frozen=True)
class Ended:
    status: int
    """The server's own; negative for a signal."""
    death: str | None = None
    """How it ended, unless that was as intended."""
    diagnosis: Diagnosis | None = None
    log: Path | None = None


def run_server(launch: Launch, announce: Callable[[str], None]) -> Ended:
    variables = os.environ | launch.variables
    manager = variables.pop("NOTIFY_SOCKET", None)
    log = ServerLog(launch.settings.arguments, variables)

    def on_ready() -> None:
        announce(ready_line(launch, log.routes()))
        if manager:
            _notify(manager)

    ending = supervise(launch.command, variables, launch.endpoint, log, on_ready)
    if ending.was_asked:
        return Ended(ending.status)
    text = log.text()
    diagnosis = None if ending.status == STOPPED_STATUS else _fault_in(text)
    # vLLM may exit with 0 after its engine has died.
    if not (ending.status or diagnosis):
        return Ended(0)
    path = None
    with suppress(OSError):
        write_private(log_path(launch), text)
        path = log_path(launch)
    return Ended(ending.status, _death(ending), diagnosis, path)


def _fault_in(text: str) -> Diagnosis | None:
    with suppress(InputError):  # The output is not text.
        if (diagnosis := diagnose_text(text)).recognised and not diagnosis.ok:
            return diagnosis
    return None


def log_path(launch: Launch) -> Path:
    """Each death replaces the last one's log, so that repeated crashes fill no disk."""
    key = digest_of([launch.settings.request.model, str(launch.endpoint)])
    return cache.area("logs") / f"serve-{key[:8]}.log"


def _death(ending: Exit) -> str:
    when = "" if ending.was_ready else " before it was ready"
    if ending.status == STOPPED_STATUS:
        return f"the memory guard stopped the server{when}, so that the machine would not freeze"
    if ending.status == -signal.SIGKILL:
        return f"the server was killed{when}, as Linux does when memory runs out"
    if ending.status < 0:
        return f"the server got signal {-ending.status} ({signal.strsignal(-ending.status)}){when}"
    return f"the server exited with status {ending.status}{when}"


def ready_line(launch: Launch, routes: Collection[str] = ()) -> str:
    """The address, and a request that suits the model. `routes` are those that vLLM serves."""
    options, request = launch.options, launch.settings.request
    if not (endpoint := launch.endpoint):
        why = "with --headless, it takes no requests" if options.get("headless") else None
        return f"The server has started; {why or 'Linux chooses its port'}."
    if endpoint.scheme == "grpc":
        return f"Ready at {endpoint}"
    names = options.get("served-model-name") or request.model
    body: dict[str, object] = {"model": str(names[0] if isinstance(names, list) else names)}
    if routes and "/v1/completions" not in routes:
        path = "/v1/embeddings" if "/v1/embeddings" in routes else "/v1/models"
        body["input"] = _QUESTION
    elif request.facts.template or options.get("chat-template") or not request.files:
        path = "/v1/chat/completions"
        body["messages"] = [{"role": "user", "content": _QUESTION}]
    else:
        path = "/v1/completions"
        body["prompt"] = _QUESTION
    through = ["--unix-socket", str(Path(endpoint.file).absolute())] if endpoint.file else []
    words = ["curl", *through, endpoint.local_url + path]
    if path != "/v1/models":
        words += ["-H", "Content-Type: application/json", "-d", json.dumps(body)]
    has_key = options.get("api-key") or os.environ.get("VLLM_API_KEY")
    key = ' -H "Authorization: Bearer $VLLM_API_KEY"' if has_key else ""
    return f"Ready at {endpoint}. Try: {shlex.join(words)}{key}"


def _notify(address: str) -> None:
    """Tell systemd that the service is ready."""
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.sendto(b"READY=1", f"\0{address[1:]}" if address.startswith("@") else address)
