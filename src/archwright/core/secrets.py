"""Masks keys, tokens and passwords in text that people will paste into a bug report."""

import re2

MASK = "***"

_SECRET_NAME = (
    r"(?:api[_-]?keys?|access[_-]?key(?:[_-]id)?|secret(?:[_-]?key)?|private[_-]?key|[_-]key"
    r"|token|passw(?:or)?d|[_-]pass|passphrase|credentials?|signature)"
)
_VALUE = r"""(\[[^\]\n]*\]|'[^'\n]*'|"[^"\n]*"|[^\s,;&)}]+)"""
_WORD = r"""(?:'[^-'\n][^'\n]*'|"[^-"\n][^"\n]*"|[^\s'"|&>*-]\S*)"""
"""One word of a command that is not an option."""

# In each pattern, the group is the secret.
_SECRETS = [
    re2.compile(pattern)
    for pattern in (
        r"(-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*)",
        r"://([^/\s]+)@",
        r"(?i)\bbearer\s+([\w.~+/=-]{6,})",
        r"(?i)authorization\W{1,5}(?:basic|token)\s+([\w.~+/=-]+)",
        # vLLM's --api-key takes any number of keys.
        rf"(?i)--api[_-]k(?:ey?)?['\",]*[ =]+({_WORD}(?:,? +{_WORD})*)",
        rf"(?i)--(?:[\w.-]*[._-])?(?:api[_-]key|token|password|secret)['\",]*[ =]+({_WORD})",
        rf"""(?i){_SECRET_NAME}(?:\\?['"’”])?[ \t]*[:=][ \t]*{_VALUE}""",  # noqa: RUF001
        r"[?&](?:sig|jwt|key|auth)=([^&\s'\"]+)",
        r"(hf_[A-Za-z0-9]{16,}|gh[pousr]_[A-Za-z0-9]{16,}|github_pat_\w{16,}|AIza[\w-]{30,})",
        r"\b((?:sk|nvapi|glpat|xox[abprs])-[\w-]{12,}|pypi-[\w-]{40,}|A[KS]IA[A-Z0-9]{16})",
        r"\b(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
    )
]
_NO_SECRET = {"", "none", "null", "true", "false", "[]", MASK}
# Settings of tokenizers and caches whose names merely end like a secret's.
_PLAIN_NAMES = (
    *(f"{kind}_token" for kind in ("bos", "eos", "pad", "unk", "sep", "mask", "per")),
    *("per token", "per-token", "unexpected token", "cache_key", "triton_key"),
)


def mask(text: str) -> str:
    """`text` with each secret replaced by `***`. Takes time in proportion to its length."""
    text = text.encode(errors="replace").decode()
    for pattern in _SECRETS:
        parts, done = [], 0
        for match in pattern.finditer(text):
            start, end = match.span(1)
            if text[start:end].strip("'\"").lower() not in _NO_SECRET and not _plain(text, start):
                parts += [text[done:start], MASK]
                done = end
        text = "".join(parts) + text[done:]
    return text


def is_secret_name(name: str) -> bool:
    """Whether an option or variable of this name holds a secret."""
    return MASK in mask(f"{name}=x")


def _plain(text: str, value_start: int) -> bool:
    name = text[max(0, value_start - 40) : value_start].rstrip("'\" :=").lower()
    return name.endswith(_PLAIN_NAMES)
