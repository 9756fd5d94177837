import subprocess

import pytest

from archwright.check.diagnose import diagnose_text
from support.cuda import cuda_tool
from support.logs import BUILD, SAMPLES, START, TRAFFIC, in_form

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.\n"
UNEXPLAINED = "KeyError: 'visual.merger.weight'\n"
DIED = "RuntimeError: Engine core initialization failed. See root cause above.\n"
FAILING = "EngineCore failed to start.\n"
FRAMES = '  File "/env/vllm/worker.py", line 12, in load\n    self.load_weights(weights)\n' * 8


def test_ranks_count_once_and_later_errors_are_consequences():
    log = in_form("interleaved", SAMPLES["runtime"]["gpu-out-of-memory"]).decode()
    diagnosis = diagnose_text(log)
    assert diagnosis.processes == 3
    assert diagnosis.evidence == (log.splitlines()[0].removeprefix("(Worker pid=5) "),)
    assert [remark.line for remark in diagnosis.consequences] == [4, 7]
    assert not diagnosis.other


def test_a_harmless_warning_is_set_apart_from_the_fault():
    diagnosis = diagnose_text(f"{SAMPLES['harmless']['capability-warning']}\n{OOM}")
    assert diagnosis.rule == "gpu-out-of-memory"
    assert [remark.line for remark in diagnosis.harmless] == [1]


def test_the_error_that_a_process_dies_of_counts_whatever_known_fault_follows():
    diagnosis = diagnose_text(FAILING + FRAMES + UNEXPLAINED + FRAMES + OOM + DIED)
    assert (diagnosis.rule, diagnosis.confirmed) == ("engine-error", False)
    assert diagnosis.evidence[-1] == UNEXPLAINED.strip()
    assert [remark.text for remark in diagnosis.other] == [OOM.strip()]


@pytest.mark.parametrize(
    "between",
    [TRAFFIC, "\nDuring handling of the above exception, another exception occurred:\n"],
    ids=["survived", "chained"],
)
def test_an_error_that_was_survived_or_handled_is_not_the_cause(between):
    assert diagnose_text(UNEXPLAINED + between + FRAMES + OOM).rule == "gpu-out-of-memory"


def test_of_several_unknown_errors_the_one_that_ended_the_log_is_given():
    diagnosis = diagnose_text(UNEXPLAINED + TRAFFIC + "IndexError: pop from empty list\n" + DIED)
    assert diagnosis.evidence == ("IndexError: pop from empty list",)


def test_the_last_run_counts_in_a_log_of_several():
    port = SAMPLES["runtime"]["port-in-use"]
    assert diagnose_text(f"{port}\n{START}{TRAFFIC}{OOM}").rule == "gpu-out-of-memory"
    assert diagnose_text(f"{port}\n{START}{UNEXPLAINED}{DIED}").area == "unknown"


def test_a_warning_is_a_fault_only_while_nothing_shows_that_it_was_survived():
    warning = "WARNING 03-04 10:00:00 [ep.py:9] ImportError: No module named 'deep_ep'\n"
    alone = diagnose_text(warning)
    assert (alone.rule, alone.confirmed) == ("module-missing", False)
    assert diagnose_text(warning + START).area == "none"
    assert diagnose_text(warning + UNEXPLAINED).area == "unknown"


@pytest.mark.parametrize(
    "log",
    [
        "INFO 03-04 10:01:00 [logger.py:47] Received request a1: prompt: 'CUDA out of memory?'",
        "Prompt: 'Explain this', Generated text: 'ValueError: no kernel image is available'",
        "max abs error: 0.0004, errors: 0, error rate 0.0%",
        "-- CUDA target architectures: 8.6\n"
        "-- Not building scaled_mm_c3x_120 as no compatible archs found",
        "-- CUDA target architectures: 12.1a\n-- Building NVFP4 for archs: 12.1a\n"
        "-- Not building NVFP4 as no compatible archs were found.\n"
        "-- Not building scaled_mm_c3x_100 as no compatible archs found",
        "",
    ],
)
def test_what_only_looks_like_an_error_is_none(log):
    assert diagnose_text(f"{log}\n{TRAFFIC}").area == "none"
    assert not diagnose_text(log).recognised


def test_line_numbers_are_those_of_the_file_across_blocks_and_progress_bars():
    log = (START + TRAFFIC * 900) * 4
    assert diagnose_text(log + OOM).lines == (log.count("\n") + 1,)


def test_a_flood_of_survived_errors_does_not_hide_the_fault(monkeypatch):
    monkeypatch.setattr("archwright.check.diagnose.scan.SHARED_LOOKS", 100)
    flood = (UNEXPLAINED + TRAFFIC) * 3000
    diagnosis = diagnose_text(flood + OOM + flood)
    assert diagnosis.rule == "gpu-out-of-memory"
    assert "sample" in diagnosis.notes[0]


def test_a_symbol_broken_by_the_terminal_is_demangled_whole():
    log = "ImportError: _C.abi3.so: undefined symbol: _ZN2at4cuda26getCurr\nentDevicePropertiesEv\n"
    assert "at::cuda::getCurrentDeviceProperties()" in diagnose_text(log).cause


@pytest.mark.parametrize(
    ("source", "arch", "rule", "deciding"),
    [
        ("__global__ void k() { lane = 1; other = 2; }", "121a", None, '"lane" is undefined'),
        ("#include <absent/thing.h>", "121a", "header-missing", "absent/thing.h"),
        ("", "190", "nvcc-too-old", "_190"),
        ("", "60", "nvcc-dropped-arch", "_60"),
        (
            '__global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }',
            "121a",
            "instruction-of-other-gpu",
            "wgmma.fence",
        ),
    ],
)
def test_what_nvcc_really_prints(tmp_path, source, arch, rule, deciding):
    (tmp_path / "k.cu").write_text(source)
    command = [cuda_tool("nvcc"), "-cubin", f"-arch=sm_{arch}", "k.cu"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    failed = "FAILED: [code=2] CMakeFiles/_C.dir/k.cu.o\nnvcc -cubin k.cu\n"
    diagnosis = diagnose_text(f"{BUILD}{failed}{printed}ninja: build stopped: subcommand failed.")
    assert diagnosis.rule == rule
    assert diagnosis.evidence[0].startswith("FAILED: ")
    assert deciding in diagnosis.evidence[1]
