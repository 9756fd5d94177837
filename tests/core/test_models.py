import pytest

from archwright.core.errors import InputError
from archwright.core.models import Model, parse_json, read_toml, validate


class Inner(Model):
    compiler: str = ""


class Document(Model):
    format: int = 1
    name: str
    inner: Inner = Inner()


def test_every_fault_is_reported_at_once_with_its_place():
    with pytest.raises(InputError) as caught:
        validate(Document, {"Name": "a", "inner": {"compilr": "b"}, "zzz": 1}, "a.toml")
    assert caught.value.message.splitlines() == [
        "a.toml is not valid:",
        "  name: Field required",
        "  inner.compilr: unknown key; did you mean 'compiler'?",
        "  Name: unknown key; did you mean 'name'?",
        "  zzz: unknown key",
    ]


def test_a_newer_format_is_named_before_its_new_keys():
    with pytest.raises(InputError, match="has format 2; this archwright reads up to format 1"):
        validate(Document, {"format": 2, "novel": 1}, "a.toml")


@pytest.mark.parametrize("data", [None, [], "text"])
def test_what_is_no_table_is_refused(data):
    with pytest.raises(InputError, match="is not valid"):
        validate(Document, data, "a.json")


def test_toml_from_a_windows_editor(tmp_path):
    (tmp_path / "a.toml").write_bytes(b'\xef\xbb\xbfname = " a "\r\n')
    assert validate(Document, read_toml(tmp_path / "a.toml"), "a.toml").name == "a"


@pytest.mark.parametrize(
    "text", ["a = ", "a = " + "[" * 100_000, "a = " + "9" * 5000 + "x"], ids=["cut", "deep", "long"]
)
def test_bad_toml(tmp_path, text):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(InputError, match="not valid TOML"):
        read_toml(tmp_path / "a.toml")


@pytest.mark.parametrize("text", ["{", "[" * 100_000, b"\xff{}"], ids=["cut", "deep", "bytes"])
def test_bad_json(text):
    with pytest.raises(InputError, match=r"a\.json is not valid JSON"):
        parse_json(text, "a.json")
