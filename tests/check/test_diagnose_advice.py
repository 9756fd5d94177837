"""The fix uses what the log shows, and a log without a known error still gets a next step."""

import io
import shlex

import click
import pytest

from archwright.check.diagnose import diagnose_stream, diagnose_text
from archwright.cli.main import cli
from support.logs import BUILD, FORMS, PART_SAMPLES, SAMPLES, START, TRAFFIC, in_form, run

INT8 = SAMPLES["runtime"]["int8-unsupported"]
TOKEN = "hf_" + "Zq7" * 11


def test_the_rehearsal_repeats_the_run(archwright, tmp_path):
    arguments = {
        "model_tag": "org/model",
        "port": 8001,
        "max_model_len": 8192,
        "enable_prefix_caching": False,
        "speculative_config": {"method": "mtp", "model": "a b"},
    }
    (tmp_path / "a.log").write_text(f"Driver Version: 580.95.05\n{run(arguments)}{INT8}\n")
    command = (
        "archwright rehearse org/model --gpu gb10 --driver 580 --wheel vllm==0.35.0 --plain -- "
        "--max-model-len 8192 --no-enable-prefix-caching "
        """--speculative-config '{"method": "mtp", "model": "a b"}'"""
    )
    assert f"\n  {command}\n" in archwright("diagnose", tmp_path / "a.log").stdout
    answer = archwright("diagnose", tmp_path / "a.log", "--json").json
    assert answer["rehearse"] == answer["commands"][-1] == command
    assert answer["setup"]["capability"] == "12.1"
    assert "rehearse" not in answer["fix"]
    rehearse = cli.get_command(click.Context(cli), "rehearse")
    parsed = rehearse.make_context(
        "rehearse", shlex.split(command)[2:], **cli.context_settings
    ).params
    assert (parsed["words"][0], parsed["plain"], len(parsed["words"])) == ("org/model", True, 6)


@pytest.mark.parametrize("model", ["/my models/it's; rm -rf ~", "$(id)`id`", "a,b}: c"])
def test_the_users_text_stays_one_word(model):
    diagnosis = diagnose_text(run({"model": model, "tokenizer": model}) + INT8)
    words = shlex.split(diagnosis.rehearse)
    assert (words[2], words[-2:]) == (model, ["--tokenizer", model])
    damaged = diagnose_text(run({"model": model}) + SAMPLES["environment"]["checkpoint-damaged"])
    assert damaged.commands == ["hf download MODEL --force-download"]


def test_secrets_and_objects_are_left_out_and_named():
    given = {"model": "m", "api_key": ["s3cret"], "hf_token": TOKEN, "revision": TOKEN}
    printed = f"{str(given)[:-1]}, 'kernel_config': KernelConfig(a=1, b=[2]), 'seed': 3}}"
    diagnosis = diagnose_text(run(printed, "0.36.0rc1.dev4+g12ab") + INT8)
    assert diagnosis.rehearse == "archwright rehearse m --gpu gb10 --plain -- --seed 3"
    assert "--revision, --kernel-config" in " ".join(diagnosis.notes)
    assert "--venv" in " ".join(diagnosis.notes)
    assert "Zq7" not in str(diagnosis)
    assert "s3cret" not in str(diagnosis)


@pytest.mark.parametrize("trusted", [True, False])
def test_remote_code_is_trusted_only_as_the_log_shows(trusted):
    config = f"with config: model='m', trust_remote_code={trusted}, max_seq_len=4096, seed=0"
    command = diagnose_text(f"Initializing a V1 LLM engine (v0.26.0) {config}\n{INT8}").rehearse
    ours, _, theirs = command.partition(" -- ")
    assert ours == "archwright rehearse m --gpu gb10 --wheel vllm==0.26.0 --plain"
    assert theirs == "--trust-remote-code " * trusted + "--max-model-len 4096"


def test_arguments_are_those_of_the_run_that_failed():
    log = f"{run({'model': 'first'})}EngineCore failed to start.\n{INT8}\n{run({'model': 'next'})}"
    assert "next" not in diagnose_text(log).rehearse


@pytest.mark.parametrize(
    ("line", "gpu"),
    [
        ("GPU 0: NVIDIA GeForce RTX 5090", "rtx5090"),
        ("GPU 0: NVIDIA GeForce RTX 5070 Ti", "rtx5070ti"),
        ("|   0  NVIDIA B200      On  |", "b200"),
        ("Device capability 10.3 not supported", "b300"),
        ("GPU 0 has a total capacity of 119.70 GiB", "gb10"),
        ("The install supports CUDA capabilities sm_50 sm_90", "GPU"),
    ],
)
def test_the_fix_names_the_gpu(line, gpu):
    diagnosis = diagnose_text(f"{line}\n{SAMPLES['environment']['ptx-too-new']}")
    assert f"archwright build --arch {gpu}" in diagnosis.commands


def test_a_failed_assertion_is_shown_with_its_statement():
    diagnosis = diagnose_text(PART_SAMPLES["attention"][0])
    assert diagnosis.evidence[1:] == ("assert page_size % 16 == 0", "AssertionError")
    assert not diagnosis.confirmed


def test_an_unexplained_error_in_a_build_is_not_sent_to_doctor():
    error = SAMPLES["unexplained"]["compiler-error"]
    diagnosis = diagnose_text(f"{BUILD}FAILED: CMakeFiles/_C.dir/moe.cu.o\n{error}\n{BUILD}")
    assert (diagnosis.area, diagnosis.evidence[-1]) == ("build", error)
    assert diagnosis.commands == ["archwright build --arch GPU"]


@pytest.mark.parametrize("form", [form for form in FORMS if "buried" not in form])
@pytest.mark.parametrize(
    "ending", ["vllm.service: Failed with result 'oom-kill'.", "Killed", "exitcode: -9 (pid: 7)"]
)
def test_a_killed_build_is_seen_behind_any_prefix(form, ending):
    log = in_form(form, f"{BUILD}{ending}\nninja: build stopped: interrupted by user.\n")
    if ending != "Killed" or form not in ("one-line", "stray-bytes"):
        assert diagnose_stream(io.BytesIO(log)).rule == "killed-compiling"


def test_the_last_step_counts_and_waiting_does_not_hide_it():
    steps = ["stops-in-first-collective", "stops-compiling", "stops-waiting-for-worker"]
    log = "".join(f"{SAMPLES['stops'][step]}\n" for step in steps)
    assert diagnose_text(log).rule == "stops-compiling"
    assert diagnose_text(log + START).area == "none"
    assert diagnose_text(START + TRAFFIC + SAMPLES["stops"][steps[2]]).rule == steps[2]


def test_health_checks_show_a_healthy_server_unless_its_engine_hangs():
    checks = 'INFO:     10.0.0.7:5 - "GET /health HTTP/1.1" 200 OK\n' * 3
    assert diagnose_text(checks).area == "none"
    stalled = SAMPLES["stops"]["stops-generating"]
    assert diagnose_text(f"{START}{stalled}\n{checks}").rule == "stops-generating"


def test_a_death_without_an_error_shows_the_step_that_it_came_in():
    step = SAMPLES["stops"]["stops-loading-weights"]
    diagnosis = diagnose_text(f"{step}\n{SAMPLES['cut']['engine-died']}")
    assert diagnosis.evidence[0] == step
    assert diagnosis.commands == ["sudo dmesg"]


@pytest.mark.parametrize("before", ["", START, "The pynvml package is deprecated.\n"])
def test_an_unknown_ending_is_shown_and_never_called_healthy(archwright, tmp_path, before):
    chatter = "".join(f"copying file {number}\n" for number in range(30))
    (tmp_path / "a.log").write_text(f"{before}launcher: node b refused us\n{chatter}---\n")
    outcome = archwright("diagnose", tmp_path / "a.log")
    assert outcome.status == 1
    assert outcome.stdout.startswith("Nothing recognised")
    assert ": launcher: node b refused us\n" in outcome.stdout
    assert outcome.stdout.count("copying file") == 1


@pytest.mark.parametrize(
    "reply",
    ["Great!!! " + "A table follows. " * 4 + "|" + "-" * 80, "1, 2, 3, " * 7, " " * 90 + "x"],
)
def test_an_ordinary_reply_is_not_garbage(reply):
    assert diagnose_text(f'{START}{{"content":"{reply}"}}\n').area == "none"
