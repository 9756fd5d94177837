"""Downloads that retry, resume, say what they are waiting for, and stop when asked."""

import io
import math
import os
import re
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future, wait
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import BinaryIO
from urllib.parse import urlsplit

import requests
from requests.adapters import Retry
from urllib3.exceptions import HTTPError as TransportError
from urllib3.exceptions import InvalidHeader

from archwright.core import process, progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.store import mirrors

TIMEOUT = "ARCHWRIGHT_TIMEOUT"
"""Seconds to wait for a server that sends nothing, in place of the two defaults below."""
PAGE_SECONDS = 60
FILE_SECONDS = 180
"""A caching proxy may fetch the whole of a large file before it answers."""
UNENCODED = {"Accept-Encoding": "identity"}
"""Offsets count the bytes as they are stored, so only a download with this header is resumed."""

_NOTE_SECONDS = 5.0
_PAUSES = (0.5, 1.0, 2.0, 4.0)
_CUTS = 3
"""A download fails after this many cuts in a row that bring it no further."""
_CHECK = "Check the address, the network, HTTPS_PROXY and SSL_CERT_FILE."


class RefusedError(ArchwrightError):
    """An answer that another try would not change: a status such as 404, or a bad certificate."""

    def __init__(self, message: str, status: int | None) -> None:
        fix = "Check the address, and the credentials if it needs any." if status else _CHECK
        super().__init__(message, fix=fix)
        self.status = status


def timeout(default: float) -> float:
    text = os.environ.get(TIMEOUT, "").strip()
    if text and not (re.fullmatch(r"\d{1,5}(\.\d+)?", text) and float(text)):
        raise InputError(f"{TIMEOUT} must be a number of seconds, such as 300, not {text!r}")
    return float(text or default)


def whole_seconds() -> str:
    """The time limit, as other programs take it."""
    return str(math.ceil(timeout(PAGE_SECONDS)))


def download(
    address: str,
    sink: BinaryIO,
    what: str,
    *,
    limit: int | None = None,
    headers: Mapping[str, str] | None = None,
    seconds: float = PAGE_SECONDS,
    part_of: progress.Transfer | None = None,
) -> requests.Response:
    """Write the body to `sink`, and return the response for its headers and final address.

    Reading stops soon after `limit` bytes. It fails once nothing has come for `seconds`.
    """
    with nullcontext(part_of) if part_of else progress.downloading(what) as transfer:
        headers = dict(headers or {})
        return _Download(address, sink, what, limit, headers, timeout(seconds), transfer).run()


def download_named(address: str, sink: BinaryIO, what: str, limit: int) -> None:
    """Download from an address that the user gave, so a refusal or too much is their mistake."""
    address = mirrors.checked_address(address, f"the address of {what}")
    try:
        download(address, sink, what, limit=limit, headers=UNENCODED)
    except RefusedError as error:
        raise InputError(error.message, fix=error.fix) from None
    if sink.tell() > limit:
        shown = mirrors.without_credentials(address)
        raise InputError(f"{shown} is larger than the limit of {limit:,} bytes")


def require_answer(address: str, what: str) -> None:
    """Fail now if a server is down, before a program waits for it in silence."""
    if address.lower().startswith(("http://", "https://")):
        # The program may have credentials or certificates that we lack, so a refusal will do.
        with suppress(RefusedError):
            download(address, io.BytesIO(), what, limit=0)


@dataclass
class _Download:
    address: str
    sink: BinaryIO
    what: str
    limit: int | None
    headers: dict[str, str]
    seconds: float
    transfer: progress.Transfer
    furthest: int = 0
    """The most bytes that any try has reached."""
    heard: float = field(default_factory=time.monotonic)
    """The time at which the last byte arrived."""
    ended: threading.Event = field(default_factory=threading.Event)

    def run(self) -> requests.Response:
        """A thread blocked on a socket cannot be stopped, so we watch one that we can abandon."""
        result: Future[requests.Response] = Future()

        def work() -> None:
            try:
                result.set_result(self._with_retries())
            except Exception as error:
                result.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        next_note = _NOTE_SECONDS
        try:
            while wait([result], 0.1).not_done:
                process.check_stopped()
                quiet = time.monotonic() - self.heard
                if quiet >= self.seconds:
                    raise self._failure(
                        f"nothing came for {self.seconds:g} s",
                        f"{_CHECK} To wait longer, set {TIMEOUT} to a number of seconds.",
                    )
                if quiet >= next_note:
                    left = self.seconds - quiet
                    host = urlsplit(self.address).netloc.rpartition("@")[2]
                    progress.note(
                        f"waiting for {host} to send {self.what}; giving up in {left:.0f} s"
                    )
                    next_note = quiet + 6 * _NOTE_SECONDS
        finally:
            self.ended.set()
        return result.result()

    def _cannot(self, why: str) -> str:
        shown, why = map(mirrors.without_credentials, (self.address.partition("?")[0], why))
        return f"cannot download {self.what} from {shown}: {why}"

    def _failure(self, why: str, fix: str = _CHECK) -> ArchwrightError:
        return ArchwrightError(self._cannot(why), fix=fix)

    def _with_retries(self) -> requests.Response:
        failures = cuts = 0
        while True:
            before, asked = self.furthest, 0.0
            try:
                return self._once()
            except requests.HTTPError as error:
                why, asked = _status(error.response), _retry_after(error.response)
            except requests.exceptions.ChunkedEncodingError:
                why, cuts = "the connection was cut", cuts + 1
            except requests.exceptions.SSLError as error:
                if "CERTIFICATE" in str(error):
                    raise RefusedError(self._cannot(_cause(error)), None) from None
                why = _cause(error)
            except (requests.ConnectionError, requests.Timeout) as error:
                why = _cause(error)
            except (OSError, TransportError, ValueError) as error:
                if getattr(error, "errno", None):  # From writing to the sink.
                    raise
                raise self._failure(_cause(error)) from None
            if self.furthest > before:
                failures, cuts = 0, 1
            if failures == len(_PAUSES) or cuts == _CUTS:
                raise self._failure(why)
            if asked >= self.seconds:
                why = f"{why}, and asks us to wait {asked:,.0f} s"
                raise self._failure(why, "Try again later, or use another mirror.")
            if self.ended.wait(max(_PAUSES[failures], asked)):
                raise self._failure(why)
            failures += 1

    def _once(self) -> requests.Response:
        start = self.sink.tell() if self.headers == UNENCODED else 0
        headers = {**self.headers, "Range": f"bytes={start}-"} if start else self.headers
        with (
            mirrors.http_session(retries=0) as session,
            session.get(self.address, headers=headers, stream=True, timeout=self.seconds) as reply,
        ):
            if reply.status_code in mirrors.BUSY:
                reply.raise_for_status()
            if not reply.ok:
                raise RefusedError(self._cannot(_status(reply)), reply.status_code)
            if not reply.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
                self.sink.seek(0)
                self.sink.truncate()
            length = reply.headers.get("Content-Length", "")
            if length.isdecimal() and "Content-Encoding" not in reply.headers:
                self.transfer.total = self.transfer.total or int(length[:18])
            for block in reply.iter_content(1 << 16):
                if self.ended.is_set():
                    break
                self.sink.write(block)
                self.transfer.add(max(0, self.sink.tell() - self.furthest))
                self.furthest, self.heard = max(self.furthest, self.sink.tell()), time.monotonic()
                if self.limit is not None and self.furthest > self.limit:
                    break
        return reply


def _status(reply: requests.Response) -> str:
    return f"the server answered with status {reply.status_code}"


def _retry_after(reply: requests.Response) -> float:
    try:
        return Retry().parse_retry_after(reply.headers.get("Retry-After", "0"))
    except InvalidHeader:
        return 0


def _cause(error: BaseException) -> str:
    """The innermost error, such as `Connection refused`, without the libraries' wrapping."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return str(error) or type(error).__name__
