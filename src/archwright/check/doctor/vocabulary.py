"""The gpt-oss vocabulary, which openai-harmony downloads and oss-harmony embeds."""

from collections.abc import Iterator
from pathlib import Path

from archwright.check.doctor.subject import CheckContext
from archwright.core.files import sha256_file
from archwright.core.findings import Finding

FILE_NAME = "o200k_base.tiktoken"
SHA256 = "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d"
"""The one that openai-harmony demands."""
_MAX_BYTES = 16 << 20


def _is_vocabulary(path: Path) -> bool:
    try:
        return path.is_file() and path.stat().st_size < _MAX_BYTES and sha256_file(path) == SHA256
    except PermissionError:
        return False


def check_vocabulary(subject: CheckContext) -> Iterator[Finding]:
    installation, variables = subject.installation, subject.installation.variables
    if not any(each.name == "openai-harmony" for each in installation.requirements("vllm")):
        return
    fix = (
        f"Put {FILE_NAME} (SHA-256 {SHA256[:12]}...) in a folder, "
        "and run `export TIKTOKEN_ENCODINGS_BASE=FOLDER`."
    )
    if (base := variables.get("TIKTOKEN_ENCODINGS_BASE")) is not None:
        if not _is_vocabulary(path := Path(base, FILE_NAME)):
            state = "is not the right file" if path.exists() else "does not exist"
            message = f"TIKTOKEN_ENCODINGS_BASE is set, and {path} {state}: gpt-oss cannot start."
            yield Finding("vocabulary-missing", "error", message, fix)
        return
    default = Path(variables.get("TMPDIR") or "/tmp", "tiktoken-rs-cache")
    if not any(
        map(_is_vocabulary, Path(variables.get("TIKTOKEN_RS_CACHE_DIR", default)).glob("*"))
    ):
        message = "This vLLM downloads the gpt-oss vocabulary at first use, and has no copy of it."
        yield Finding("vocabulary-missing", "warning", message, fix)
