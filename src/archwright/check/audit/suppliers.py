"""Reads suppliers.toml: which libraries outside a package supply which symbols."""

import re
from functools import cache
from pathlib import Path

from archwright.binary.demangle import qualified_name
from archwright.core.models import Model, read_model


class _Supplier(Model):
    libraries: re.Pattern[str]
    symbols: re.Pattern[str]


class _Table(Model):
    format: int = 1
    suppliers: dict[str, _Supplier]
    plain: tuple[_Supplier, ...]


@cache
def _table() -> _Table:
    return read_model(_Table, Path(__file__).with_name("suppliers.toml"))


def owner_of(soname: str) -> str | None:
    suppliers = _table().suppliers.items()
    return next((who for who, its in suppliers if its.libraries.fullmatch(soname)), None)


def supplier_of(symbol: str) -> str | None:
    name = qualified_name(symbol)
    return next((who for who, its in _table().suppliers.items() if its.symbols.match(name)), None)


def may_define(soname: str, symbol: str) -> bool:
    """Whether the library may define the symbol, going by well-known libraries' naming."""
    known = next((each for each in _table().plain if each.libraries.match(soname)), None)
    return known is None or bool(known.symbols.match(qualified_name(symbol)))
