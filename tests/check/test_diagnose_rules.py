import io
import json
import re
import shlex
from pathlib import Path

import click
import pytest

from archwright.check.diagnose import diagnose_stream, diagnose_text
from archwright.check.diagnose.rulebook import rulebook
from archwright.cli.main import cli
from support.logs import BUILD, FORMS, SAMPLES, START, TRAFFIC, in_form

AREAS = ("build", "environment", "runtime", "unknown", "harmless")
KNOWN = [(area, rule, f"{log}\n") for area in AREAS for rule, log in SAMPLES[area].items()]
PUBLIC = Path(__file__).resolve().parents[3] / "shared" / "logs"


def answer(form, log):
    diagnosis = diagnose_stream(io.BytesIO(in_form(form, log)))
    return diagnosis.area, diagnosis.rule


def readings():
    for rule in rulebook().rules:
        yield rule
        yield from map(rule.read_as, rule.case)


def test_every_rule_and_case_has_one_sample():
    ids = [rule.id for rule in readings() if rule.role != "fact"]
    assert sorted(ids) == sorted(rule for group in SAMPLES.values() for rule in group)


def test_conditions_and_texts_name_only_what_exists():
    book = rulebook()
    facts = {rule.id for rule in book.rules if rule.role == "fact"}
    for rule in readings():
        assert {*rule.seen, *rule.unseen} <= facts
        phrases = " ".join([*rule.phrases, rule.here or "", rule.near or "", rule.unless or ""])
        assert set(re.findall(r"\$(\w+)", phrases)) <= set(book.terms)
        assert set(re.findall(r"(?<!\$)\$(\w+)", f"{rule.cause} {rule.fix}")) <= set(book.details)


def test_fixes_use_only_our_real_commands_and_options():
    fixes = " ".join(rule.fix or "" for rule in readings())
    for command in set(re.findall("`archwright ([^`]+)`", fixes)):
        name, *words = shlex.split(command)
        found = cli.get_command(click.Context(cli), name)
        assert found, command
        options = {option for parameter in found.params for option in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= options, command


@pytest.mark.parametrize("form", FORMS)
def test_each_sample_gives_its_rule_in_every_form(form):
    got = {rule: answer(form, log) for _, rule, log in KNOWN}
    assert got == {rule: (area, rule) for area, rule, _ in KNOWN}


@pytest.mark.parametrize("form", FORMS)
def test_unexplained_errors_stay_unknown_in_every_form(form):
    got = {rule: answer(form, f"{log}\n") for rule, log in SAMPLES["unexplained"].items()}
    assert got == dict.fromkeys(got, ("unknown", None))


@pytest.mark.parametrize("form", [form for form in FORMS if "prefixed" not in form])
def test_healthy_logs_show_no_error_in_every_form(form):
    assert answer(form, START + TRAFFIC) == answer(form, BUILD) == ("none", None)


@pytest.mark.parametrize(("rule", "log"), SAMPLES["soft"].items())
def test_a_soft_error_is_a_fault_only_if_nothing_follows(rule, log):
    last = diagnose_text(log)
    assert (last.rule, last.ok, last.confirmed) == (rule, False, False)
    assert answer("buried", f"{log}\n") == ("harmless", rule)


@pytest.mark.parametrize(("rule", "log"), SAMPLES["routine"].items())
def test_routine_messages_are_harmless_alone_and_nothing_in_a_healthy_log(rule, log):
    assert answer("plain", log) == ("harmless", rule)
    assert answer("buried", f"{log}\n") == ("none", None)


@pytest.mark.parametrize("log", SAMPLES["cut"].values())
def test_a_failure_without_its_error_asks_for_the_whole_log(log):
    diagnosis = diagnose_text(log)
    assert diagnosis.area == "unknown"
    assert "whole log" in diagnosis.fix


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("undefined-engine-symbol", "fused_fp4_gemm(at::Tensor&, long)"),
        ("undefined-torch-symbol", "at::cuda::getCurrentDeviceProperties()"),
        ("kernel-not-compiled", "archwright build --arch 121"),
        ("kv-cache-too-small", "--max-model-len 36400"),
        ("cuda-headers-missing", "header nvrtc.h"),
        ("unknown-flag", "know --swap-space"),
        ("ptxas-too-old", "too old for sm_103a"),
        ("ptxas-too-old", "PATH=$CUDA_HOME/bin/ptxas"),
        ("instruction-needs-suffix", "This cause is unconfirmed."),
    ],
)
@pytest.mark.parametrize("form", ["plain", "wrapped", "curly-quotes", "buried-one-line"])
def test_causes_and_fixes_quote_the_details(rule, expected, form):
    (log,) = [log for _, name, log in KNOWN if name == rule]
    diagnosis = diagnose_stream(io.BytesIO(in_form(form, log)))
    assert expected in f"{diagnosis.cause} {diagnosis.fix}"


if PUBLIC.is_dir():

    @pytest.mark.parametrize("form", FORMS)
    def test_the_public_cases_beside_the_checkout(form):
        cases = json.loads((PUBLIC / "expected.json").read_text())
        logs = {name: (PUBLIC / name).read_text() for name in cases}
        got = {name: answer(form, log) for name, log in logs.items()}
        assert got == {name: (cases[name]["area"], answer("plain", logs[name])[1]) for name in logs}
