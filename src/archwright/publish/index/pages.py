"""The pages that installers read: PEP 503 HTML, and PEP 691 JSON beside each."""

import json
from collections.abc import Iterable, Iterator, Sequence
from html import escape

from archwright.publish.index.catalog import IndexedWheel

_API_VERSION = "1.1"
_ROOT = "../../../"


def simple_pages(entries: Sequence[IndexedWheel]) -> Iterator[tuple[str, str]]:
    """Each page's path and text. A page comes after those that it links to."""
    for label in sorted({entry.label for entry in entries}):
        held = [entry for entry in entries if entry.label == label]
        packages = sorted({entry.package for entry in held})
        for package in packages:
            files = [entry for entry in held if entry.package == package]
            yield f"{label}/simple/{package}/index.html", _html(package, map(_anchor, files))
            yield (
                f"{label}/simple/{package}/index.json",
                _json(
                    name=package,
                    versions=list(dict.fromkeys(entry.version for entry in files)),
                    files=[_file(entry) for entry in files],
                ),
            )
        anchors = [f'<a href="{package}/">{package}</a>' for package in packages]
        yield f"{label}/simple/index.html", _html(label, anchors)
        yield f"{label}/simple/index.json", _json(projects=[{"name": name} for name in packages])


def _anchor(entry: IndexedWheel) -> str:
    attributes = {
        "href": f"{entry.url(_ROOT)}#sha256={entry.sha256}",
        "data-requires-python": entry.requires_python,
        "data-core-metadata": f"sha256={entry.metadata_sha256}",
        "data-dist-info-metadata": f"sha256={entry.metadata_sha256}",
        "data-yanked": entry.yanked,
    }
    written = (f'{name}="{escape(text)}"' for name, text in attributes.items() if text is not None)
    return f"<a {' '.join(written)}>{entry.file}</a>"


def _html(title: str, anchors: Iterable[str]) -> str:
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta name="pypi:repository-version" content="{_API_VERSION}">\n'
        f"<title>{title}</title>\n</head>\n<body>\n"
        + "".join(f"{anchor}<br>\n" for anchor in anchors)
        + "</body>\n</html>\n"
    )


def _file(entry: IndexedWheel) -> dict[str, object]:
    return {
        "filename": entry.file,
        "url": entry.url(_ROOT),
        "hashes": {"sha256": entry.sha256},
        "size": entry.size,
        "core-metadata": {"sha256": entry.metadata_sha256},
        "yanked": entry.yanked is not None and (entry.yanked or True),
        **({"requires-python": entry.requires_python} if entry.requires_python else {}),
    }


def _json(**content: object) -> str:
    return json.dumps({"meta": {"api-version": _API_VERSION}, **content}, indent=1) + "\n"
