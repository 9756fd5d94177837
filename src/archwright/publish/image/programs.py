"""The two programs of the system that making an image can need."""

import os
import re
import shutil

from archwright.core import process
from archwright.core.errors import ArchwrightError, CommandError
from archwright.store.mirrors import without_credentials

_LOOPBACK = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?/")
_LOG_LINE = re.compile(r'time="[^"]*" level=.*\n')


def require(program: str, purpose: str, otherwise: str = "") -> None:
    if not shutil.which(program):
        raise ArchwrightError(
            f"{purpose} needs {program}, which is not installed",
            fix=f"Install it (`apt install {program}` on Debian and Ubuntu){otherwise}.",
        )


def tls_options(reference: str, side: str = "") -> list[str]:
    """skopeo's options to let a registry on this machine speak plain HTTP, as Docker does."""
    return [f"--{side}tls-verify=false"] if _LOOPBACK.match(reference) else []


def skopeo(*arguments: str | os.PathLike[str]) -> str:
    """Run skopeo, which finds the user's credentials itself: they never pass through us.

    It gets the whole environment, since credential helpers read variables of their own.
    """
    require("skopeo", "talking to a registry")
    try:
        return _LOG_LINE.sub("", process.run(["skopeo", *arguments], env=dict(os.environ)).output)
    except CommandError as error:
        output = without_credentials(error.output)
        last = output.strip().rpartition("\n")[2]
        reason = last.partition(" msg=")[2].strip('"').replace('\\"', '"') or last
        failure = CommandError(f"skopeo: {reason}", returncode=error.returncode, output=output)
        if re.search("unauthorized|authentication required|denied|invalid username", reason):
            failure.fix = "Log in with `docker login`, `podman login` or `skopeo login`."
        raise failure from None
