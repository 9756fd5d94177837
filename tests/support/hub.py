"""A Hugging Face Hub on this machine."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.revisions = {}
        """The commit and the files, by repository and by revision or commit."""
        self.cards = {}
        """The table of each repository's model card."""
        self.tokens = {}
        """The token that each gated repository's files need."""
        self.faults = []
        """What to do to the next requests: an HTTP status, or "silent"."""
        self.sent = {}
        """The bytes sent of each file."""
        self.closing = threading.Event()
        self.write = lambda stream, body: stream.write(body)
        """Sends each body, so that a benchmark can slow it."""

    def add(self, name, files, revision="main"):
        """Each file is bytes, text, or a table for JSON. Returns the commit."""
        texts = {key: json.dumps(v) if isinstance(v, dict) else v for key, v in files.items()}
        files = {key: v.encode() if isinstance(v, str) else v for key, v in texts.items()}
        hashes = {key: hashlib.sha256(content).hexdigest() for key, content in files.items()}
        commit = hashlib.sha1(repr([name, hashes]).encode()).hexdigest()
        self.revisions[name, revision] = self.revisions[name, commit] = commit, files
        return commit

    def handle_error(self, request, client_address):
        """Clients hang up on purpose here."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        fault = hub.faults.pop(0) if hub.faults else None
        if fault == "silent":
            return hub.closing.wait()
        api = re.fullmatch(r"/api/models/(.+?)(?:/(?:revision|tree)/(.+))?", path)
        asked = api or re.fullmatch(r"/(.+?)/resolve/([^/]+)/(.+)", path)
        if not fault and re.search("/tree/[^/]+/", path):  # No repository here has a folder.
            return self._no_entry("")
        if fault or not (found := asked and hub.revisions.get((asked[1], asked[2] or "main"))):
            return self.send_error(fault or 404)
        commit, files = found
        if api and "/tree/" in path:
            listed = [_tree_entry(name, content) for name, content in files.items()]
            return self._send(json.dumps(listed).encode())
        if api:
            listed = [_entry(name, content) for name, content in files.items()]
            about = {"id": api[1], "sha": commit, "cardData": hub.cards.get(api[1])}
            return self._send(json.dumps(about | {"siblings": listed}).encode())
        token = hub.tokens.get(asked[1])
        if token and self.headers["Authorization"] != f"Bearer {token}":
            return self.send_error(401)
        if (whole := files.get(asked[3])) is None:
            return self._no_entry(commit)
        body, headers = whole, {"ETag": hashlib.sha256(whole).hexdigest(), "X-Repo-Commit": commit}
        if part := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or ""):
            body = whole[int(part[1]) : int(part[2] or len(whole)) + 1]
            headers["Content-Range"] = (
                f"bytes {part[1]}-{int(part[1]) + len(body) - 1}/{len(whole)}"
            )
        if self.command == "GET":
            hub.sent[asked[3]] = hub.sent.get(asked[3], 0) + len(body)
        return self._send(body, headers)

    do_HEAD = do_GET

    def _no_entry(self, commit):
        headers = {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
        return self._send(b"", headers, 404)

    def _send(self, body, headers=(), status=200):
        self.send_response(206 if "Content-Range" in headers else status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.server.write(self.wfile, body)

    def log_message(self, *_):
        pass


def _entry(name, content):
    digest, size = hashlib.sha256(content).hexdigest(), len(content)
    large = {"lfs": {"sha256": digest, "size": size, "pointerSize": 135}}
    return {"rfilename": name, "size": size, **(large if "safetensors" in name else {})}


def _tree_entry(name, content):
    oid = hashlib.sha256(content).hexdigest()
    return {"type": "file", "path": name, "size": len(content), "oid": oid}


@contextmanager
def local_hub(monkeypatch, home):
    """Point this process and its children at a new Hub, with an empty cache under `home`."""
    with Hub() as hub:
        settings = {
            "ENDPOINT": hub.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_TOKEN_PATH": str(home / "token"),
            "HF_HUB_OFFLINE": False,
        }
        for name, value in settings.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        for name, value in {
            "HF_ENDPOINT": hub.url,
            "HF_HOME": home,
            "no_proxy": "127.0.0.1",
        }.items():
            monkeypatch.setenv(name, str(value))
        for name in ("HF_TOKEN", "HF_HUB_OFFLINE"):
            monkeypatch.delenv(name, raising=False)
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.closing.set()
            hub.shutdown()
