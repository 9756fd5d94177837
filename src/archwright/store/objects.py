"""The object cache. An entry is found by its command, and used if each file it read is the same."""

import json
import re
import shutil
from pathlib import Path

from archwright.core.files import digest_of, sha256_file, staged, write_atomically
from archwright.store import cache


def read_depfile(text: str) -> list[str]:
    """The prerequisites in a Makefile rule that a compiler wrote."""
    words = re.findall(r"(?:\\[ \t]|[^ \t\n])+", text.replace("\\\n", " "))
    first = next((at + 1 for at, word in enumerate(words) if word.endswith(":")), len(words))
    return [re.sub(r"\\([ \t#:])", r"\1", word).replace("$$", "$") for word in words[first:]]


class ObjectCache:
    """Paths are relative to `build`, whose sources must not change while this object lives."""

    def __init__(self, build: Path) -> None:
        self._build = build
        self._folder = cache.area("objects")
        self._hashes: dict[str, str | None] = {}

    def hash_of(self, name: str) -> str | None:
        if name not in self._hashes:
            file = self._build / name
            self._hashes[name] = sha256_file(file) if file.is_file() else None
        return self._hashes[name]

    def find(self, key: str) -> Path | None:
        """The cached object for a command's `key`. A damaged entry counts as absent."""
        for record in (self._folder / key).glob("*.json"):
            try:
                entry = json.loads(record.read_text())
                same = all(self.hash_of(name) == found for name, found in entry["inputs"].items())
                if same and sha256_file(record.with_suffix(".o")) == entry["object"]:
                    cache.mark_used(record.parent)
                    return record.with_suffix(".o")
            except (OSError, ValueError, KeyError, TypeError, AttributeError):
                continue
        return None

    def inputs_of(self, found: Path) -> list[str]:
        """The files that went into an object that `find` gave."""
        return list(json.loads(found.with_suffix(".json").read_text())["inputs"])

    def keep(self, key: str, inputs: list[str], compiled: Path) -> None:
        hashes = {name: self.hash_of(name) for name in inputs}
        record = self._folder / key / f"{digest_of(hashes)[:32]}.json"
        with staged(record.with_suffix(".o")) as partial:
            shutil.copyfile(compiled, partial)
        write_atomically(record, json.dumps({"object": sha256_file(compiled), "inputs": hashes}))
