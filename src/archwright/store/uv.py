"""Runs uv with our cache and the user's certificates, and none of its own settings files."""

import sys
from collections.abc import Iterable
from pathlib import Path

from uv import find_uv_bin

from archwright.core import process
from archwright.core.files import write_atomically
from archwright.store import cache, mirrors, network
from archwright.store.index import Platform

_CACHE_TAG = "Signature: 8a477f597d28d172789f06886806bc55"
"""The first line of a CACHEDIR.TAG, by the Cache Directory Tagging Specification."""


def forget(packages: Iterable[str]) -> None:
    """Drop the unpacked copies of these packages. Files that were linked from them stay."""
    folder = cache.area("unpacked")
    # uv cleans only a tagged folder, and the tag may be damaged too. Its `--force` would do
    # without, but would also not wait for others who are using the folder.
    write_atomically(folder / "CACHEDIR.TAG", _CACHE_TAG)
    clean = ("cache", "clean", "--no-config", "--quiet", "--cache-dir", folder)
    process.run([find_uv_bin(), *clean, *packages])


def uv_pip(
    verb: str, platform: Platform, *arguments: str | Path, **variables: str
) -> process.Completed:
    """`uv pip VERB` for `platform`, which need not be this machine's."""
    if bundle := mirrors.certificates():
        variables["SSL_CERT_FILE"] = bundle
    variables["UV_HTTP_TIMEOUT"] = network.whole_seconds()
    system = f"{platform.cpu}-manylinux_{platform.glibc.replace('.', '_')}"
    return process.run(
        [
            *(find_uv_bin(), "pip", verb, "--no-config", "--quiet", "--no-python-downloads"),
            *("--python", sys.executable, "--python-version", platform.python),
            *("--python-platform", system, "--cache-dir", cache.area("unpacked")),
            *arguments,
        ],
        env=process.listed_environment(**variables),
    )
