import signal
import subprocess
import sys

import pytest

from archwright.core import process
from archwright.core.errors import ArchwrightError, CommandError
from support.processes import has_ended

WITH_CHILD = "sleep 600 & echo $!; wait"


def shell(script, **options):
    return process.run(["sh", "-c", script], **options)


def test_output_reaches_the_result_the_log_and_the_listener(tmp_path):
    log, lines = tmp_path / "logs/a.log", []
    done = shell(r"pwd; printf 'b\377\n' >&2", cwd=tmp_path, log=log, on_line=lines.append)
    assert lines == [f"{tmp_path}\n", "b\ufffd\n"]
    assert done.output == "".join(lines)
    shell("echo again", log=log)
    assert log.read_text().endswith(f"{done.output}$ sh -c 'echo again'\nagain\n")


def test_a_failure_carries_the_end_of_the_output():
    with pytest.raises(CommandError, match="sh failed with status 3") as caught:
        shell("seq 30000; exit 3")
    assert caught.value.message.endswith("29999\n30000")
    assert caught.value.output.splitlines()[0] == "10001"
    assert shell("exit 3", check=False).returncode == 3


def test_a_missing_program_is_named(tmp_path):
    with pytest.raises(ArchwrightError, match=r"cannot run .*nothing: No such file"):
        process.run([tmp_path / "nothing"])


def test_only_listed_variables_are_passed_on(monkeypatch):
    for name in ("CFLAGS", "https_proxy", "SSL_CERT_FILE", "LC_ALL"):
        monkeypatch.setenv(name, "mine")
    lines = process.run(["env"]).output.splitlines()
    assert {"https_proxy=mine", "SSL_CERT_FILE=mine", "LC_ALL=C.UTF-8"} <= set(lines)
    assert "CFLAGS=mine" not in lines


def test_a_timeout_ends_the_program():
    with pytest.raises(CommandError, match=r"ran past 0\.2 s"):
        shell(WITH_CHILD, timeout=0.2)


def test_children_do_not_outlive_the_program():
    assert has_ended(shell("sleep 600 & echo $!").output)


def test_stop_all_ends_programs_and_their_children():
    done = shell(WITH_CHILD, check=False, on_line=lambda line: process.stop_all())
    assert (done.returncode, done.timed_out) == (-signal.SIGKILL, False)
    assert has_ended(done.output)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_archwright(ending):
    # As ninja starts its compilers, and as vLLM starts a guard.
    engine = """
import os, subprocess, time
first = subprocess.Popen(["sleep", "60"], preexec_fn=os.setpgrp)
second = subprocess.Popen(["sleep", "60"], start_new_session=True)
print(os.getpid(), first.pid, second.pid, flush=True)
time.sleep(60)
"""
    code = """
import signal, sys
from archwright.core.process import run
signal.signal(signal.SIGINT, signal.default_int_handler)
run([sys.executable, "-c", sys.argv[1]], on_line=lambda line: print(line, flush=True))
"""
    with subprocess.Popen([sys.executable, "-c", code, engine], stdout=subprocess.PIPE) as ours:
        pids = ours.stdout.readline().split()
        ours.send_signal(ending)
    assert [has_ended(pid, seconds=10) for pid in pids] == [True] * 3


def test_a_listener_that_fails_ends_the_program():
    def full_disk(line):
        raise OSError(line)

    with pytest.raises(OSError, match=r"\d+") as caught:
        shell(WITH_CHILD, on_line=full_disk)
    assert has_ended(str(caught.value))


def test_memory_and_cpu_time_include_children():
    done = shell(f"'{sys.executable}' -S -c 'b\"x\" * 200_000_000'; true")
    assert done.peak_bytes > 200e6
    assert done.cpu_seconds > 0
