"""Writes the text of a systemd user unit that serves one model. Secrets go in a file beside it."""

import glob
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from archwright.core.errors import ExitCode, InputError
from archwright.core.files import digest_of
from archwright.core.model_names import short_name
from archwright.engine.arguments import Words, masked, options_in, split_options
from archwright.engine.command_line import split_model
from archwright.environment.hook.memory import STOPPED_STATUS
from archwright.serve.endpoint import USUAL_PORT, Endpoint
from archwright.serve.server_log import is_secret_variable

IN_SERVICE = "ARCHWRIGHT_SERVICE"
_KEPT_VARIABLES = re.compile(
    r"(VLLM|HF|HUGGING_?FACE|TRANSFORMERS|TOKENIZERS|TIKTOKEN|MODELSCOPE|OTEL|OMP"
    r"|CUDA|CUBLAS|NCCL|GLOO|UCX|RAY|TORCH\w*|PYTORCH|TRITON|FLASHINFER|DG|CUTE_DSL)_\w+"
    r"|ARCHWRIGHT_(CACHE|RECIPES|KEEP|MEMORY_RESERVE|OFFLINE|DOWNLOADS|TIMEOUT)"
    r"|XDG_(CACHE|CONFIG|DATA)_HOME|(?i:(HTTPS?|ALL|NO)_PROXY)|SSL_CERT_(FILE|DIR)"
    r"|(CURL|REQUESTS)_CA_BUNDLE|LD_LIBRARY_PATH|PYTHONPATH|MAX_JOBS|DO_NOT_TRACK",
    re.ASCII,
)
_AS_VARIABLES = {"api-key": "VLLM_API_KEY", "hf-token": "HF_TOKEN"}
_TEXT = """\
# Written by `archwright serve --service`, which replaces it when it is run again.
[Unit]
Description=vLLM serving {model}
X-Address={address}
# Servers start in turn, so that each is sized from the memory that the others have left.
After={after}
# A start that succeeds resets this count.
StartLimitBurst=5
StartLimitIntervalSec=1d

[Service]
Type=notify
WorkingDirectory=-{folder}
{variables}
ExecStart={command}
ExecStartPost=-systemctl --user reset-failed %n
TimeoutStartSec=infinity
KillMode=mixed
SuccessExitStatus={interrupted}
Restart=always
RestartSec=10
# A final error, and a stop by the memory guard.
RestartPreventExitStatus={final} {stopped}

[Install]
WantedBy=default.target
"""


@dataclass(frozen=True)
class UnitFile:
    name: str
    text: str
    secrets: str
    """The text of its EnvironmentFile; empty if it needs none."""


def unit_path(name: str) -> Path:
    return platformdirs.user_config_path() / "systemd/user" / name


def secrets_path(name: str) -> Path:
    return unit_path(name).with_suffix(".env")


def unit_name(words: Words) -> str:
    """A model has one service for each port."""
    model, arguments = split_model(words)
    options = options_in(arguments)
    place = digest_of(str(options["uds"]))[:6] if "uds" in options else options.get("port")
    parts = [short_name(Path(model).absolute())[:80], str(place or USUAL_PORT)[:6]]
    plain = re.sub(r"[^a-z0-9._]+", "-", "-".join(parts)).strip("-")
    return f"archwright-{plain.removesuffix(f'-{USUAL_PORT}')}.service"


def make_unit(
    own: Words, words: Words, endpoint: Endpoint | None, variables: Mapping[str, str]
) -> UnitFile:
    """`own` are the options of `archwright serve`, and `words` the model and vLLM's arguments."""
    name, model = unit_name(words), split_model(words)[0]
    others = _other_units(name)
    address = _line(endpoint.claim) if endpoint else ""
    for other, text in others.items():
        if address and address in _values(text, "X-Address"):
            raise InputError(
                f"{other} already has {address}", fix="Pass another --port, or remove that service."
            )
    kept = _kept(variables, model)
    secrets = {key: value for key, value in kept.items() if is_secret_variable(key, value)}
    plain = {key: kept[key] for key in sorted(kept.keys() - secrets.keys())} | {IN_SERVICE: "1"}
    command = [_quoted(_program()[0]), *map(_argument, (*_program()[1:], "serve", *own, "--"))]
    command += _without_secrets(words, secrets)
    lines = [f"Environment={_quoted(f'{key}={value}')}" for key, value in plain.items()]
    if secrets:
        lines.append(f"EnvironmentFile={_path(glob.escape(str(secrets_path(name))))}")
    text = _TEXT.format(
        model=_line(masked([model])[0]),
        address=address,
        after=" ".join(_earlier(name, others)),
        folder=_path(str(Path.cwd())),
        variables="\n".join(lines),
        command=" ".join(command),
        interrupted=int(ExitCode.INTERRUPTED),
        final=int(ExitCode.UNUSABLE),
        stopped=STOPPED_STATUS,
    )
    escaped = {key: re.sub(r'(["\\`$])', r"\\\1", value) for key, value in secrets.items()}
    return UnitFile(name, text, "".join(f'{key}="{value}"\n' for key, value in escaped.items()))


def _kept(variables: Mapping[str, str], model: str) -> dict[str, str]:
    """The user's variables that bear on this server."""
    named = variables.get("ARCHWRIGHT_KEEP", "").upper().replace(",", " ").split()
    from_s3 = ("AWS_", "RUNAI_") if model.startswith("s3://") else ()
    return {
        name: value
        for name, value in variables.items()
        if _KEPT_VARIABLES.fullmatch(name) or name in named or name.startswith(from_s3)
    }


def _program() -> Words:
    script = Path(sys.argv[0]).absolute()
    return (str(script),) if script.name == "archwright" else (sys.executable, "-m", "archwright")


def _without_secrets(words: Words, secrets: dict[str, str]) -> list[str]:
    """Each secret moves to `secrets`. As a variable, it stays out of `systemctl status` too."""
    options, written = split_options(words), []
    names = [option.name for option in options]
    for option in options:
        alone = names.count(option.name) == len(option.values) == 1 and "config" not in names
        if alone and option.name in _AS_VARIABLES:
            secrets[_AS_VARIABLES[option.name]] = option.values[0]
            continue
        for word, shown in zip(option.words, masked(option.words), strict=True):
            if word == shown:
                written.append(_argument(word))
            else:
                secrets[variable := f"ARCHWRIGHT_SECRET_{len(written)}"] = word
                written.append(f"${{{variable}}}")
    return written


def require_no_service_in(environment: Path) -> None:
    """Even a stopped service would need its environment at the next boot."""
    for name, text in _other_units("none").items():
        if f" --venv {_argument(str(environment))} " in text:
            raise InputError(
                f"{name} uses {environment}",
                fix="Run its `serve --service` again with another --venv, or remove it: "
                f"`systemctl --user disable --now {name} && rm {unit_path(name)}`.",
            )


def _other_units(name: str) -> dict[str, str]:
    files = sorted(unit_path(name).parent.glob("archwright-*.service"))
    return {f.name: f.read_text(errors="replace") for f in files if f.is_file() and f.name != name}


def _values(text: str, key: str) -> list[str]:
    return re.findall(rf"(?m)^{key}=(.*)", text)


def _earlier(name: str, others: Mapping[str, str]) -> list[str]:
    """All the others, but for those that wait for this one, even through a third."""
    awaited = {other: " ".join(_values(text, "After")).split() for other, text in others.items()}
    later = [name]
    for each in later:
        later += [other for other in others if each in awaited[other] and other not in later]
    return [other for other in others if other not in later]


def _argument(word: str) -> str:
    return _quoted(word.replace("$", "$$"))


def _quoted(word: str) -> str:
    """One word for systemd, which has rules of its own."""
    if re.fullmatch(r"[\w@+=:,./-]+", word, re.ASCII):
        return word
    escaped = re.sub(r'["\\]', r"\\\g<0>", word).replace("%", "%%")
    return '"' + re.sub(r"[\x00-\x1f\x7f]", lambda found: f"\\x{ord(found[0]):02x}", escaped) + '"'


def _line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f\\]", "?", text).replace("%", "%%").strip()


def _path(text: str) -> str:
    """systemd has no quoting for these."""
    if _line(text) != text.replace("%", "%%"):
        raise InputError(
            f"a systemd unit cannot name the folder {text!r}",
            fix="Use one with no backslash, line break or trailing space.",
        )
    return _line(text)
