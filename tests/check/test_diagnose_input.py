import bz2
import gzip
import io
import random
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from archwright.check.diagnose import diagnose_stream, diagnose_text, reading
from archwright.core.errors import InputError
from archwright.core.secrets import mask
from support.logs import SAMPLES, START, TRAFFIC

PTX = SAMPLES["environment"]["ptx-too-new"]
TOKEN = "hf_" + "Zq7" * 11


def test_the_command_reads_a_file_and_prints_cause_lines_and_fix(archwright, tmp_path):
    (tmp_path / "a.log").write_text(f"{START}{PTX}\nRuntimeError: cancelled\n")
    outcome = archwright("diagnose", tmp_path / "a.log")
    assert outcome.status == 1
    assert outcome.stdout.startswith("Environment fault [ptx-too-new]")
    assert f"  10: {PTX}\n" in outcome.stdout
    assert "`archwright retarget WHEEL --gpu GPU`" in outcome.stdout
    assert "Consequences\n  11: RuntimeError: cancelled" in outcome.stdout


@pytest.mark.parametrize("arguments", [[], ["-"]])
@pytest.mark.parametrize(("log", "status", "area"), [(PTX, 1, "environment"), (START, 0, "none")])
def test_standard_input_and_json(archwright, monkeypatch, arguments, log, status, area):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(log.encode()))))
    outcome = archwright("diagnose", *arguments, "--json")
    assert (outcome.status, outcome.json["area"]) == (status, area)
    assert {"cause", "fix", "evidence", "confirmed", "commands"} <= set(outcome.json)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (None, "No such file"),
        (b"PK\x03\x04...", "a zip archive"),
        (b"\x1f\x8bxyz", "damaged gzip"),
        (bz2.compress(PTX.encode(), 1), "bzip2"),
        (bz2.compress(b""), "bzip2"),
        (random.Random(0).randbytes(100), "binary data"),
        (random.Random(1).randbytes(300_000), "binary data"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_input_is_named(archwright, tmp_path, content, complaint):
    if content:
        (tmp_path / "a.log").write_bytes(content)
    outcome = archwright("diagnose", tmp_path / "a.log")
    assert outcome.status == 2
    assert complaint in outcome.stderr


def test_a_closed_standard_input_is_named(archwright, monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    outcome = archwright("diagnose", "--json")
    assert (outcome.status, outcome.json["ok"]) == (2, False)
    assert "standard input is closed" in outcome.stderr


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("lines", [1, 3000])
def test_utf_8_that_was_appended_to_wide_text_is_read(encoding, lines):
    diagnosis = diagnose_stream(io.BytesIO((TRAFFIC * lines).encode(encoding) + b"Killed\n"))
    assert (diagnosis.rule, diagnosis.lines) == ("killed", (2 * lines + 1,))


def test_a_file_past_the_limit_is_refused_unread(archwright, tmp_path):
    with (tmp_path / "a.log").open("wb") as sparse:
        sparse.truncate(reading.MAX_LOG_BYTES + 1)
    assert "larger than the limit" in archwright("diagnose", tmp_path / "a.log").stderr


def test_the_limit_applies_to_what_gzip_unpacks(monkeypatch):
    monkeypatch.setattr(reading, "MAX_LOG_BYTES", 100_000)
    with pytest.raises(InputError, match="larger than the limit"):
        diagnose_stream(io.BytesIO(gzip.compress(b"a" * 200_000)))


def test_a_gzip_file_of_two_members_that_was_cut_short_is_read_as_far_as_it_goes():
    data = gzip.compress(START.encode()) + gzip.compress(f"{PTX}\n{TRAFFIC}".encode())[:-20]
    diagnosis = diagnose_stream(io.BytesIO(data))
    assert diagnosis.rule == "ptx-too-new"
    assert "breaks off" in diagnosis.notes[0]


@settings(max_examples=40)
@given(shift=st.integers(0, 150), filler=st.sampled_from(["word\n", "word ", "w"]))
def test_a_message_is_found_wherever_a_block_ends(shift, filler):
    head = (filler * reading.BLOCK_BYTES)[: reading.BLOCK_BYTES + 1024 - shift]
    log = f"{head} the provided PTX was\ncompiled with an\nunsupported toolchain {filler * 50}"
    assert diagnose_text(log).rule == "ptx-too-new"


PIECES = ["\n", "\r", " ", "\x1b[", "(W pid=1) ", "ERROR 01-02 03:04:05 [a.py:1] ", "Error: ", "é"]
PIECES += ["undefined symbol: _Z", "Killed", "Traceback (most recent call last):", "\0", "\udc80"]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=5), max_size=30), st.binary(max_size=9))
def test_any_text_around_a_fault_gives_printable_evidence_of_a_fault(pieces, stray):
    noise = "".join(pieces).encode(errors="replace") + stray
    diagnosis = diagnose_stream(io.BytesIO(f"{START}{PTX}\n".encode() + noise))
    assert diagnosis.rule == "ptx-too-new"
    assert len(diagnose_text("".join(pieces)).evidence) <= 6
    remarks = diagnosis.consequences + diagnosis.other
    assert not any(char in remark.text for remark in remarks for char in "\x1b\r\n\0")


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (f"using {TOKEN}.", "using ***."),
        ("vllm serve m --api-key open-sesame --port 1", "vllm serve m --api-key *** --port 1"),
        ("['vllm', '--api-key', 'open-sesame']", "['vllm', '--api-key', ***]"),
        ("{'api_key': ['a', 'b'], 'port': 1}", "{'api_key': ***, 'port': 1}"),
        ("AWS_SECRET_ACCESS_KEY=abc/def HOME=/h", "AWS_SECRET_ACCESS_KEY=*** HOME=/h"),
        ("https://me:pw@git.example/x", "https://***@git.example/x"),
        ("https://me:p@ss@git.example/x", "https://***@git.example/x"),
        ("Authorization: Bearer abc.def-123", "Authorization: Bearer ***"),
        ("/blob?X-Amz-Signature=9f8e&x=1", "/blob?X-Amz-Signature=***&x=1"),
    ],
)
def test_secrets_are_masked(text, masked):
    assert mask(text) == masked


def test_settings_that_only_sound_secret_are_kept():
    text = "max_tokens=5 tokenizer='a' hf_token=None eos_token='</s>' hf_overrides={} KeyError: 'k'"
    assert mask(text) == text


def test_no_part_of_the_answer_holds_a_secret(archwright, tmp_path):
    log = f"OSError: {TOKEN} refused\nValueError: --api-key {'s3cret' * 90} {PTX}\n"
    (tmp_path / "a.log").write_text(log)
    for options in ([], ["--json"]):
        printed = archwright("diagnose", tmp_path / "a.log", *options).stdout
        assert "***" in printed
        assert "Zq7" not in printed
        assert "s3cret" not in printed
