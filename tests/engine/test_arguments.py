import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from archwright.core.errors import InputError
from archwright.core.secrets import mask
from archwright.engine.arguments import (
    engine_arguments,
    masked,
    options_in,
    split_options,
    words_for,
    words_to_set,
)
from archwright.engine.command_line import split_model


def test_options_survive_being_written_and_read():
    generator = random.Random(15)
    for _ in range(200):
        names = generator.sample(["port", "seed", "max-num-seqs", "enforce-eager"], 3)
        values = [True, False, "-1", "a b", "x=y", ["1", "2"]]
        table = {name: generator.choice(values) for name in names}
        assert options_in(words_for(table)) == table


@given(st.lists(st.one_of(st.text(), st.sampled_from(["--api-key", "-tp", "--x=", "{", "--"]))))
def test_any_words_are_split_without_loss(words):
    assert [word for option in split_options(words) for word in option.words] == words
    assert len(masked(words)) == len(words)


@pytest.mark.parametrize(
    ("words", "rest"),
    [
        ("a/b --port 8001", "--port 8001"),
        ("--port 8001 a/b", "--port 8001"),
        ("--port=8001 a/b -tp 2", "--port=8001 -tp 2"),
        ("--enforce-eager a/b", "--enforce-eager"),
        ("--no-enable-prefix-caching a/b --seed -1", "--no-enable-prefix-caching --seed -1"),
        ("--tokenizer c/d a/b", "--tokenizer c/d"),
        ("--model a/b --served-model-name x y", "--served-model-name x y"),
        ("-tp 2 --model=a/b", "-tp 2"),
        ("a/b --a-new-list 1 2 3", "--a-new-list 1 2 3"),
    ],
)
def test_the_model_is_found_wherever_vllm_takes_it(words, rest):
    assert split_model(words.split()) == ("a/b", tuple(rest.split()))


def test_a_model_in_a_settings_file_yields_to_a_named_one(tmp_path):
    (file := tmp_path / "mine.yaml").write_bytes(b"\xef\xbb\xbfmodel: a/b\r\nport: 8001\r\n")
    assert split_model([f"--config={file}"]) == ("a/b", ("--config", str(file)))
    assert split_model(["c/d", f"--config={file}"]) == ("c/d", ("--config", str(file)))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "no model"),
        ("--port 8001", "no model"),
        ("a b", "2 models"),
        ("a --model b", "2 models"),
    ],
)
def test_no_model_or_two(words, cause):
    with pytest.raises(InputError, match=cause):
        split_model(words.split())


SECRET_WORDS = [
    ["--api-key", "s3cret", "s3cret2"],
    ["--api_key=s3cret"],
    ["--api-k", "s3cret"],
    ["--hf-token", "s3cret"],
    ["--kv-transfer-config", '{"extra": {"password": "s3cret", "size": 2}}'],
    ["--model-loader-extra-config.access_key", "s3cret"],
]


@pytest.mark.parametrize("words", SECRET_WORDS)
def test_secrets_are_hidden_and_the_rest_stays(words):
    shown = masked(["--port", "8001", *words, "--max-num-batched-tokens", "4096"])
    assert "s3cret" not in " ".join(shown)
    assert (shown[:2], shown[-2:]) == (("--port", "8001"), ("--max-num-batched-tokens", "4096"))


def test_every_key_in_a_logged_command_is_hidden():
    assert (
        mask("vllm serve m --api-key one 'two x' --port 1") == "vllm serve m --api-key *** --port 1"
    )
    assert "two" not in mask("['--api-key', 'one', 'two', '--port']")


def test_what_belongs_to_one_machine_never_reaches_a_rehearsal(tmp_path):
    (file := tmp_path / "mine.yaml").write_text("api_key: [a, b]\nmodel: m\nseed: 1\nhf-token: c")
    words = ["--config", str(file), "--host=::", "--api-key", "d", "e", "-tp", "2"]
    assert engine_arguments(words) == ("--seed", "1", "-tp", "2")


@pytest.mark.parametrize(
    ("own", "flag"),
    [
        (["--moe_backend", "deep_gemm"], "--moe_backend"),
        (["--kernel-config.moe_backend", "deep_gemm"], "--kernel-config.moe_backend"),
        (["--kernel-config", '{"moe_backend": "deep_gemm", "other": 1}'], "--kernel-config"),
        ([], "--moe-backend"),
    ],
)
def test_a_change_keeps_the_users_spelling_and_their_other_keys(own, flag):
    words = words_to_set("moe-backend", "auto", own)
    assert words[0] == flag
    assert options_in([*own, *words]) == options_in(own) | {"moe-backend": "auto"}


def test_a_key_is_added_to_a_drafts_table():
    own = ["-sc", '{"method": "mtp"}']
    flag, table = words_to_set("speculative-config.moe-backend", "triton", own)
    assert (flag, json.loads(table)) == ("-sc", {"method": "mtp", "moe_backend": "triton"})
