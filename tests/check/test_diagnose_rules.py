import io
import re
import shlex

import click
import pytest

from archwright.check.diagnose import diagnose_stream, diagnose_text
from archwright.check.diagnose.rulebook import rulebook
from archwright.cli.main import cli
from support.logs import BUILD, BUILT, FORMS, SAMPLES, START, TRAFFIC, in_form, public_cases

AREAS = ("build", "environment", "runtime", "unknown", "harmless")
OF_THE_RUN = (
    "try",
    "steps",
    "undo",
    "upgrade",
    "where",
    "error",
    "locked",
    "gpu",
    "model",
    "release",
)
KNOWN = [(area, rule, f"{log}\n") for area in AREAS for rule, log in SAMPLES[area].items()]


def answer(form, log):
    diagnosis = diagnose_stream(io.BytesIO(in_form(form, log)))
    return diagnosis.area, diagnosis.rule


def readings():
    for rule in rulebook().rules:
        yield rule
        yield from map(rule.read_as, rule.case)


RULES = {rule.id: rule for rule in readings()}


def holds(form, rule):
    """Whether a form keeps a rule's answer. Some add progress, or call every line an error."""
    if RULES[rule].role == "stage" or rule in SAMPLES["garbage"]:
        return not re.search("buried|prefixed", form)
    if RULES[rule].role == "kind":  # The error has to keep a line of its own.
        return not re.search("buried|folded|wrapped|one-line", form)
    if RULES[rule].role == "harmless":
        return form != "buried-in-build"
    return not (RULES[rule].caught and "buried" in form)


def test_every_rule_and_case_has_one_sample():
    ids = [rule.id for rule in readings() if rule.role != "fact"]
    assert sorted(ids) == sorted({rule for group in SAMPLES.values() for rule in group})


def test_conditions_and_texts_name_only_what_exists():
    book = rulebook()
    facts = {rule.id for rule in book.rules if rule.role == "fact"}
    for rule in readings():
        assert {*rule.seen, *rule.unseen} <= facts
        assert bool(rule.settings) >= ("$try" in (rule.fix or "")), rule.id
        conditions = rule.here, rule.near, rule.unless, rule.explained_by
        phrases = " ".join([*rule.phrases, *filter(None, conditions)])
        assert set(re.findall(r"\$(\w+)", phrases)) <= set(book.terms)
        assert set(re.findall(r"(?<!\$)\$(\w+)", f"{rule.cause} {rule.fix}")) <= {
            *book.details,
            *OF_THE_RUN,
        }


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
    known = [(area, rule, log) for area, rule, log in KNOWN if holds(form, rule)]
    assert [answer(form, log) for _, _, log in known] == [(area, rule) for area, rule, _ in known]


@pytest.mark.parametrize("form", [form for form in FORMS if holds(form, "stops-compiling")])
def test_a_log_without_an_error_gives_where_it_stops_or_its_garbage(form):
    logs = {**SAMPLES["stops"], **SAMPLES["garbage"]}
    if form in ("folded", "wrapped", "docker-json"):
        del logs["repeating-output"]  # It needs the reply as it was sent.
    got = {rule: answer(form, f"{log}\n")[1] for rule, log in logs.items()}
    assert got == {rule: rule for rule in logs}


@pytest.mark.parametrize("form", ["plain", "prefixed", "interleaved", "docker-json", "journalctl"])
def test_an_unknown_error_gets_the_advice_for_its_kind(form):
    got = {rule: answer(form, f"{log}\n")[1] for rule, log in SAMPLES["kinds"].items()}
    assert got == {rule: rule for rule in got}


@pytest.mark.parametrize("form", FORMS)
def test_unexplained_errors_stay_unknown_in_every_form(form):
    logs = {rule: log for rule, log in SAMPLES["unexplained"].items() if holds(form, rule)}
    got = {rule: answer(form, f"{log}\n") for rule, log in logs.items()}
    assert got == dict.fromkeys(got, ("unknown", None))


@pytest.mark.parametrize(
    "form", [form for form in FORMS if not re.search("prefixed|in-build", form)]
)
def test_healthy_logs_show_no_error_in_every_form(form):
    assert answer(form, START + TRAFFIC) == answer(form, BUILD + BUILT) == ("none", None)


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
    assert (diagnosis.ok, diagnosis.rule, diagnosis.recognised) == (False, None, True)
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
    log = [log for _, name, log in KNOWN if name == rule][-1]
    diagnosis = diagnose_stream(io.BytesIO(in_form(form, log)))
    assert expected in f"{diagnosis.cause} {diagnosis.fix}"


@pytest.mark.parametrize("form", FORMS)
def test_the_public_cases_keep_their_rule_in_every_form(form):
    plain = {
        name: (area, log, answer("plain", log)[1]) for name, (area, log) in public_cases().items()
    }
    expected = {name: (area, rule) for name, (area, _, rule) in plain.items() if holds(form, rule)}
    assert {name: answer(form, plain[name][1]) for name in expected} == expected
    assert all(rule for _, rule in expected.values())
