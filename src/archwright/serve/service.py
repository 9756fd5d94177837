"""Installs and starts a unit with the user's systemd, and puts the old one back if it fails."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from archwright.core import process, progress
from archwright.core.errors import ArchwrightError, CommandError, ExitCode
from archwright.core.files import remove
from archwright.serve.choosing import RefusedModelError
from archwright.serve.launch import ServeOptions
from archwright.serve.nodes import NoAddressError
from archwright.serve.server_log import write_private
from archwright.serve.unit_file import (
    IN_SERVICE,
    UnitFile,
    make_unit,
    secrets_path,
    unit_name,
    unit_path,
)


def _systemctl(*words: str | Path, check: bool = True) -> str:
    return process.run(["systemctl", "--user", *words], env=os.environ, check=check).output.strip()


def is_running(name: str) -> bool:
    """Raises if this user has no systemd."""
    try:
        state = _systemctl("show", "--property=ActiveState", "--value", name)
    except ArchwrightError as error:
        raise ArchwrightError(
            f"--service needs systemd's user manager, and {' '.join(error.message.split())}",
            fix="Log in as this user, not through sudo or su. In a container, use its restart "
            "policy. --dry-run prints the unit.",
        ) from None
    return state in ("active", "activating")


def commands_for(name: str) -> dict[str, str]:
    """What to type to look after the service."""
    files = shlex.join(str(path) for path in (unit_path(name), secrets_path(name)))
    short = name.removesuffix(".service")
    return {
        "status": f"systemctl --user status {short}",
        "logs": f"journalctl --user-unit {short} --follow",
        "stop": f"systemctl --user stop {short}",
        "remove": f"systemctl --user disable --now {short} && rm -f {files}",
    }


def install_service(unit: UnitFile, log: Path) -> None:
    """Return once the server is ready. `log` is where it would keep the output of its death."""
    name, was_running = unit.name, is_running(unit.name)
    paths = (unit_path(name), secrets_path(name))
    old = UnitFile(name, *(path.read_text("utf-8") if path.is_file() else "" for path in paths))
    remove(log)
    try:
        _write(unit)
        _systemctl("enable", unit_path(name))
        with progress.step(f"Starting {name}"):
            progress.note(f"to watch: {commands_for(name)['logs']}")
            _systemctl("restart", name)
    except CommandError as error:
        _systemctl(*(["stop"] if old.text else ["disable", "--now"]), name, check=False)
        _write(old)
        if old.text and was_running:
            _systemctl("start", "--no-block", name)
        undone = "the earlier one is back" if old.text else "it was removed"
        why = error.output.strip().partition("\n")[0]
        raise ArchwrightError(
            f"{name} did not start, so {undone}: {why}",
            fix=f"See `{commands_for(name)['logs'].removesuffix(' --follow')}`.",
            log=log if log.is_file() else None,
        ) from None


def _write(unit: UnitFile) -> None:
    for path, text in ((secrets_path, unit.secrets), (unit_path, unit.text)):
        if text:
            write_private(path(unit.name), text)
        else:
            remove(path(unit.name))
    _systemctl("daemon-reload")
    _systemctl("reset-failed", unit.name, check=False)


def as_service(options: ServeOptions) -> ServeOptions:
    """The options for preparing a service, which may take the place of a running one."""
    name = unit_name(options.words)
    replacing = unit_path(name).is_file() if options.dry_run else is_running(name)
    if not options.dry_run:
        # Whatever a unit cannot hold is refused now, before any long work.
        make_unit((), options.words, None, os.environ)
    return replace(options, for_service=True, replacing=replacing)


def enable_lingering() -> bool:
    """Without it, a user's services start only at a login, and end at the logout."""
    user, loginctl = str(os.getuid()), ("loginctl", "--no-ask-password")
    with suppress(ArchwrightError):
        show = [*loginctl, "show-user", user, "--property=Linger"]
        if "Linger=yes" not in process.run(show, env=os.environ, check=False).output:
            process.run([*loginctl, "enable-linger", user], env=os.environ)
        return True
    progress.note(
        "warning: the service will not start at boot, and will end when you log out, until you "
        f"run `sudo loginctl enable-linger {user}`"
    )
    return False


@contextmanager
def statuses_for_systemd() -> Iterator[None]:
    """In a service, status 2 means that another try would be useless, and 1 that it may help."""
    try:
        yield
    except (RefusedModelError, NoAddressError) as error:
        if os.environ.get(IN_SERVICE):
            is_final = isinstance(error, RefusedModelError)
            error.exit_code = ExitCode.UNUSABLE if is_final else ExitCode.FAILED
        raise
