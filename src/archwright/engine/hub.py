"""Asks Hugging Face about a repository, and fetches single files of it, within a time limit.

huggingface_hub supplies the addresses, the token and the user's cache. The requests are our own,
since its API calls wait for ever on a server that stalls.
"""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, BinaryIO
from urllib.parse import quote

from pydantic import Field
from requests import Response

from archwright.core.errors import ArchwrightError, InputError
from archwright.core.files import digest_of, staged, write_atomically
from archwright.core.models import Model, parse_json, read_model, validate
from archwright.store import cache, downloads, network

_MAX_LISTING_BYTES = 64 << 20


class HubRefusedError(InputError):
    """Hugging Face has no such repository or revision, or does not let this user read it."""


class HubFile(Model):
    size: int = 0
    sha256: str | None = None
    """Known for large files only."""


class Listing(Model):
    """One revision of a repository."""

    commit: Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]
    files: dict[str, HubFile]
    bases: tuple[str, ...] = ()
    """The models that its card names as its base."""


@dataclass(frozen=True)
class Repository:
    name: str
    revision: str | None = None
    token: str | None = field(default=None, repr=False)
    """From --hf-token. Without it, the user's login or HF_TOKEN is used."""
    cache_folder: str | None = None
    """From --download-dir."""

    def listing(self, seconds: float = network.PAGE_SECONDS) -> Listing:
        """Ask for the files of the revision, and keep the answer for when there is no network."""
        from huggingface_hub import constants

        revision = f"/revision/{quote(self.revision, safe='')}" if self.revision else ""
        address = f"{constants.ENDPOINT}/api/models/{self.name}{revision}?blobs=true"
        body, what = io.BytesIO(), f"the list of {self.name}'s files"
        self._download(address, body, what, _MAX_LISTING_BYTES, seconds)
        answer = parse_json(body.getvalue(), what)
        try:
            files = {
                file["rfilename"]: {
                    "size": file.get("size") or 0,
                    "sha256": (file.get("lfs") or {}).get("sha256"),
                }
                for file in answer["siblings"]
            }
            bases = (answer.get("cardData") or {}).get("base_model") or ()
            bases = [bases] if isinstance(bases, str) else [b for b in bases if isinstance(b, str)]
        except (KeyError, TypeError, AttributeError):
            raise ArchwrightError(f"cannot read {what}", fix="Check HF_ENDPOINT.") from None
        fields = {"commit": answer.get("sha"), "files": files, "bases": bases}
        listing = validate(Listing, fields, what)
        if listing != self.kept_listing():
            write_atomically(self._listing_path, listing.model_dump_json())
        return listing

    def kept_listing(self) -> Listing | None:
        try:
            return read_model(Listing, self._listing_path, _MAX_LISTING_BYTES)
        except InputError:
            return None

    def folder(self, listing: Listing) -> Path:
        """Where we keep the files that `fetch` has fetched."""
        return self._store / listing.commit

    def fetch(self, listing: Listing, file: str, limit: int) -> Path:
        path = self.folder(listing) / file
        if {"", ".", ".."} & set(file.split("/")):
            raise ArchwrightError(f"{self.name} lists a file outside its repository: {file!r}")
        if not path.is_file():
            if is_offline():
                raise InputError(f"{file} of {self.name} is not cached, and downloads are off")
            with staged(path) as partial, partial.open("wb") as sink:
                self._download(self.address(listing, file), sink, f"{self.name}'s {file}", limit)
        return path

    def read(self, listing: Listing, file: str, start: int, end: int) -> bytes:
        """A range of a file. A server that sends the whole file is cut off at once."""
        if is_offline():
            raise InputError(f"{file} is not cached, and downloads are off")
        body, what = io.BytesIO(), f"part of {self.name}'s {file}"
        asked = {"Range": f"bytes={start}-{end - 1}", **network.UNENCODED}
        reply = self._request(self.address(listing, file), body, what, end - start, headers=asked)
        if reply.headers.get("Content-Range", "").partition("/")[0] != f"bytes {start}-{end - 1}":
            raise ArchwrightError(f"the server does not send {what}, only whole files")
        if body.tell() != end - start:
            raise ArchwrightError(f"{what} came with the wrong length")
        return body.getvalue()

    def address(self, listing: Listing, file: str) -> str:
        from huggingface_hub import constants

        return f"{constants.ENDPOINT}/{self.name}/resolve/{listing.commit}/{quote(file)}"

    @property
    def headers(self) -> dict[str, str]:
        from huggingface_hub import get_token

        return {"Authorization": f"Bearer {token}"} if (token := self.token or get_token()) else {}

    def cached_by_user(self, file: str, commit: str | None = None) -> Path | None:
        """The file in the user's own Hugging Face cache, which vLLM reads."""
        from huggingface_hub import try_to_load_from_cache

        for folder in dict.fromkeys([self.cache_folder, None]):
            try:
                found = try_to_load_from_cache(self.name, file, folder, commit or self.revision)
            except (ValueError, OSError):
                continue
            if isinstance(found, str):
                return Path(found)
        return None

    @property
    def _store(self) -> Path:
        from huggingface_hub import constants

        return cache.unchecked("models", digest_of([constants.ENDPOINT, self.name])[:16])

    @property
    def _listing_path(self) -> Path:
        return self._store / f"{digest_of(self.revision)[:16]}.json"

    def _download(
        self,
        address: str,
        sink: BinaryIO,
        what: str,
        limit: int,
        seconds: float = network.PAGE_SECONDS,
    ) -> None:
        self._request(address, sink, what, limit, seconds)
        if sink.tell() > limit:
            raise InputError(f"{what} is larger than the limit of {limit >> 20} MiB")

    def _request(
        self,
        address: str,
        sink: BinaryIO,
        what: str,
        limit: int,
        seconds: float = network.PAGE_SECONDS,
        headers: Mapping[str, str] | None = None,
    ) -> Response:
        try:
            return network.download(
                address,
                sink,
                what,
                limit=limit,
                headers={**self.headers, **(headers or {})},
                seconds=seconds,
            )
        except network.RefusedError as error:
            if error.status not in (401, 403, 404, 451):
                raise
            revision = f" at the revision {self.revision}" if self.revision else ""
            state = "was not found" if error.status == 404 else "is gated, private or misspelt"
            raise HubRefusedError(
                f"{self.name}{revision} {state} on Hugging Face (status {error.status})",
                fix="Check the name. For a gated model, accept its terms on its page, and set "
                "HF_TOKEN or pass --hf-token.",
            ) from None


def is_offline() -> bool:
    from huggingface_hub import constants

    return downloads.is_offline() or constants.HF_HUB_OFFLINE
