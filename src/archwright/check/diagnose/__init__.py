"""Finds the root cause in a build or vLLM log."""

import io
from pathlib import Path
from typing import BinaryIO

from archwright.check.diagnose.diagnosis import Diagnosis
from archwright.check.diagnose.page import pages
from archwright.check.diagnose.reading import MAX_LOG_BYTES, LogReader, not_a_log, too_large
from archwright.check.diagnose.scan import collect
from archwright.check.diagnose.verdict import judge
from archwright.core.errors import InputError

__all__ = ["Diagnosis", "diagnose_file", "diagnose_stream", "diagnose_text"]


def diagnose_stream(stream: BinaryIO, name: str = "the log") -> Diagnosis:
    """Read a log once, in constant memory. It may be gzipped."""
    log = LogReader(stream, name)
    try:
        found = collect(pages(log.blocks()))
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from error
    diagnosis = judge(found, log.notes)
    if log.binary and not diagnosis.recognised:
        raise not_a_log(name, "binary data")
    return diagnosis


def diagnose_file(path: Path) -> Diagnosis:
    try:
        if path.stat().st_size > MAX_LOG_BYTES:
            raise too_large(str(path))
        with path.open("rb") as stream:
            return diagnose_stream(stream, str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def diagnose_text(text: str) -> Diagnosis:
    return diagnose_stream(io.BytesIO(b"\xef\xbb\xbf" + text.encode(errors="replace")))
