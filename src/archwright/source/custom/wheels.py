"""Finds the wheel that has the externals of a user's source, when the release's wheel has not."""

import io
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from archwright.core import progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.files import MAX_TEXT_BYTES, sha256_file, staged
from archwright.recipe.model import Recipe
from archwright.source.custom.external_pins import moved_pins, pins_of
from archwright.source.prepare import unpack_sdist
from archwright.store import cache, downloads, index, mirrors, network
from archwright.store.index import Platform
from archwright.store.pins import Pin
from archwright.wheels.named import find_named, find_required

COMMIT_WHEELS = "ARCHWRIGHT_COMMIT_WHEELS"
"""The address of upstream's wheels of single commits, or `off`."""
MAX_WHEEL_BYTES = 4 * 10**9


def named_wheel(recipe: Recipe, name: str) -> Pin:
    """The wheel that `--externals` names: a file, an address or `vllm==VERSION`."""
    if name.lower().startswith(("http://", "https://")):
        return _download(recipe, mirrors.checked_address(name, "--externals"))
    try:
        found = find_named(name, recipe.cpu)
    except InputError as error:
        fix = f"Give a wheel's file or address, {recipe.package}==VERSION, or `source`."
        raise InputError(f"--externals: {error.message}", fix=fix) from None
    if isinstance(found, Path):
        return _adopt(recipe, found)
    _version_of(recipe, found.file)
    return found


def release_wheel(recipe: Recipe, version: Version, wanted: Mapping[str, str]) -> Pin | None:
    """The wheel of a release near `version`, or of the newest, whose source pins `wanted`."""
    published = set()
    for file in index.project_files(recipe.package):
        with suppress(InvalidVersion):
            if file.filename.endswith(".tar.gz") and not file.is_yanked:
                published.add(Version(file.version or ""))
    earlier = sorted(each for each in published if each <= version)
    later = sorted(each for each in published if each > version)
    for release in dict.fromkeys([*earlier[-1:], *later[:1], *later[-1:]]):
        if release != Version(recipe.engine):
            sdist = index.find(Requirement(f"{recipe.package}=={release}"), None)
            with tempfile.TemporaryDirectory(dir=cache.area("work"), prefix="release-") as folder:
                unpack_sdist(downloads.fetch(sdist), Path(folder))
                if not moved_pins(recipe, pins_of(recipe, Path(folder)), wanted):
                    return find_required(Requirement(f"{recipe.package}=={release}"), recipe.cpu)
    return None


def commit_wheel(recipe: Recipe, source: Path, commit: str) -> Pin | None:
    """The wheel that upstream built from `commit`, from the server that `source` itself names."""
    for page in _commit_pages(recipe, source, commit):
        body = io.BytesIO()
        try:
            network.download(f"{page}metadata.json", body, "a list of wheels", limit=MAX_TEXT_BYTES)
            paths = {entry["filename"]: entry["path"] for entry in json.loads(body.getvalue())}
        except network.RefusedError:
            continue
        except (ArchwrightError, ValueError, KeyError, TypeError) as error:
            shown = mirrors.without_credentials(page)
            progress.note(f"cannot read the list of wheels at {shown}: {error}")
            return None
        if name := Platform(recipe.cpu, recipe.python).best_wheel(paths):
            return _download(recipe, urljoin(page, paths[name]))
    return None


def _commit_pages(recipe: Recipe, source: Path, commit: str) -> Iterator[str]:
    setup = source / "setup.py"
    text = setup.read_text(errors="replace") if setup.is_file() else ""
    own = re.search(r'"(https://[^/"]+)/\{commit\}/', text)
    server = os.environ.get(COMMIT_WHEELS, "").strip().rstrip("/") or (own[1] if own else "off")
    if server.lower() != "off":
        for variant in (f"cu{recipe.cuda_release.replace('.', '')}/", ""):
            yield f"{server}/{commit}/{variant}{recipe.package}/"


def _download(recipe: Recipe, address: str) -> Pin:
    shown = mirrors.without_credentials(address)
    name = unquote(urlsplit(address).path).rpartition("/")[2]
    _version_of(recipe, name)
    if downloads.is_offline():
        raise ArchwrightError(f"cannot download {shown} when offline")
    with (
        progress.step(f"Downloading {name}"),
        tempfile.TemporaryDirectory(dir=cache.area("work"), prefix="wheel-") as folder,
    ):
        with Path(folder, name).open("wb") as file:
            network.download_named(address, file, name, MAX_WHEEL_BYTES)
        return _adopt(recipe, Path(folder, name))


def _version_of(recipe: Recipe, name: str) -> str:
    with suppress(InvalidWheelFilename, InvalidVersion):
        package, version, *_ = parse_wheel_filename(name)
        fits = Platform(recipe.cpu, recipe.python).best_wheel([name])
        if package == canonicalize_name(recipe.package) and fits:
            return str(version)
    raise InputError(
        f"{name!r} is not named like a wheel of {recipe.package} "
        f"for {recipe.cpu} and Python {recipe.python}"
    )


def _adopt(recipe: Recipe, file: Path) -> Pin:
    """Pin a wheel that is on no index, and keep a copy among the downloads."""
    pin = Pin(
        name=recipe.package,
        version=_version_of(recipe, file.name),
        file=file.name,
        sha256=sha256_file(file),
        size=file.stat().st_size,
    )
    if not ((kept := downloads.stored(pin)) and sha256_file(kept) == pin.sha256):
        with staged(cache.area("downloads") / pin.sha256 / pin.file) as partial:
            shutil.copyfile(file, partial)
    return pin
