"""Where packages come from: the user's mirrors, or the client libraries' defaults."""

import configparser
import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import platformdirs
import requests
import yaml
from requests.adapters import HTTPAdapter, Retry

from archwright.core.errors import InputError
from archwright.core.files import read_text
from archwright.core.models import read_toml

BUSY = (408, 429, 500, 502, 503, 504)
"""The HTTP statuses after which another try may succeed."""


def _first_variable(*names: str) -> str | None:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)


def _pip_setting(name: str) -> str | None:
    if value := _first_variable("PIP_" + name.upper().replace("-", "_")):
        return value
    if os.environ.get("PIP_CONFIG_FILE") == os.devnull:
        return None
    files = [
        Path("/etc/pip.conf"),
        Path("/etc/xdg/pip/pip.conf"),
        Path.home() / ".pip/pip.conf",
        platformdirs.user_config_path("pip") / "pip.conf",
        Path(os.environ.get("PIP_CONFIG_FILE", os.devnull)),
    ]
    settings = configparser.RawConfigParser(strict=False)
    for file in filter(Path.is_file, files):
        try:
            settings.read_string(read_text(file), str(file))
        except configparser.Error as error:
            reason = without_credentials(str(error))
            raise InputError(f"cannot read pip's settings: {reason}") from None
    values = (
        settings.get(section, spelling, fallback=None)
        for section in ("install", "global")
        for spelling in (name, name.replace("-", "_"))
    )
    return next(filter(None, values), None)


def _uv_index() -> str | None:
    file = platformdirs.user_config_path("uv") / "uv.toml"
    settings = read_toml(file) if file.is_file() else {}
    indexes = settings.get("index", [])
    if not (isinstance(indexes, list) and all(isinstance(index, dict) for index in indexes)):
        raise InputError(f"cannot read uv's settings in {file}: write each index as [[index]]")
    defaults = [index.get("url") for index in indexes if index.get("default")]
    address = next(filter(None, [*defaults, settings.get("index-url")]), None)
    return checked_address(address, f"the index in {file}") if address else None


def checked_address(value: object, what: str) -> str:
    """An address that a user wrote, without the spaces around it. `what` says where."""
    if isinstance(value, str) and (address := value.strip()).isprintable():
        with suppress(ValueError):
            if urlsplit(address).port != 0:
                return address
    raise InputError(f"{what} is not a valid address: {without_credentials(repr(value))}")


def index_variable(name: str) -> str:
    return "ARCHWRIGHT_INDEX_" + re.sub(r"[^A-Z0-9]", "_", name.upper())


def python_index(name: str | None = None) -> str:
    """The address of the default Python index, or of the one that a recipe calls `name`."""
    if name:
        if address := _first_variable(index_variable(name)):
            return checked_address(address, index_variable(name))
        raise InputError(
            f"the recipe takes a package from the index {name!r}, whose address is not set",
            fix=f"Set {index_variable(name)} to the address of that simple index.",
        )
    for variable in ("ARCHWRIGHT_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL"):
        if address := _first_variable(variable):
            return checked_address(address, variable)
    if address := _pip_setting("index-url"):
        return checked_address(address, "pip's index-url")
    from pypi_simple import PYPI_SIMPLE_ENDPOINT

    return _uv_index() or PYPI_SIMPLE_ENDPOINT


def conda_channel() -> str:
    """The address of conda-forge, without a final slash."""
    if address := _first_variable("ARCHWRIGHT_CONDA_CHANNEL"):
        return checked_address(address, "ARCHWRIGHT_CONDA_CHANNEL").rstrip("/")
    file = Path(_first_variable("CONDARC") or Path.home() / ".condarc")
    try:
        settings = (yaml.safe_load(read_text(file)) if file.is_file() else None) or {}
        custom = (settings.get("custom_channels") or {}).get("conda-forge")
    except (yaml.YAMLError, AttributeError, ValueError, RecursionError) as error:
        why = "expected `key: value` lines" if isinstance(error, AttributeError) else str(error)
        reason = without_credentials(why)
        raise InputError(f"cannot read conda's settings in {file}: {reason}") from None
    aliases = {
        "CONDA_CHANNEL_ALIAS": _first_variable("CONDA_CHANNEL_ALIAS"),
        f"custom_channels.conda-forge in {file}": custom,
        f"channel_alias in {file}": settings.get("channel_alias"),
    }
    for what, alias in aliases.items():
        if alias:
            return f"{checked_address(alias, what).rstrip('/')}/conda-forge"
    from rattler import Channel

    return str(Channel("conda-forge").base_url).rstrip("/")


def certificates() -> str | None:
    """The user's own bundle of trusted certificates, if any."""
    names = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")
    return _first_variable(*names) or _pip_setting("cert")


def http_session(retries: int = 2) -> requests.Session:
    """A session with the user's proxy, netrc and certificates."""
    session = requests.Session()
    session.verify = certificates() or True
    retry = retries and Retry(
        retries, read=0, backoff_factor=0.5, status_forcelist=BUSY, respect_retry_after_header=False
    )
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry))
    return session


def with_credentials(link: str, index: str) -> str:
    """A link on an index's page, with the index's user and password if it is the same server."""
    target, origin = urlsplit(link), urlsplit(index)
    if (target.scheme, target.netloc) == (origin.scheme, origin.netloc.rpartition("@")[2]):
        return target._replace(netloc=origin.netloc).geturl()
    return link


def without_credentials(text: str) -> str:
    """The text without the passwords, conda tokens and signed queries of its addresses."""
    text = re.sub(r"(?<=://)[^/\s]+@", "", text)
    text = re.sub(r"(?<=/t/)[^/\s]+(?=/)", "...", text)
    return re.sub(r"\?[\w-]+=\S*", "?...", text)
