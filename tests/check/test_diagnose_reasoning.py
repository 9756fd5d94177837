"""An error that no rule knows is traced to a part of vLLM, the user's arguments and a release."""

import io
import tarfile
import zipfile

import pytest

from archwright.check.diagnose import diagnose_file, diagnose_stream, diagnose_text
from support.logs import EXPECTED, LOGS, PART_SAMPLES, SAMPLES, START, TRAFFIC, in_form, run

pytestmark = pytest.mark.usefixtures("empty_cache")

DIED = "RuntimeError: Engine core initialization failed. See root cause above.\n"
FAULT = "torch.AcceleratorError: CUDA error: an illegal memory access was encountered"
ATTENTION = "vllm/v1/attention/backends/flashinfer.py:build"
EXPERTS = "vllm/model_executor/layers/fused_moe/modular_kernel.py:forward"
RUNNER = "vllm/v1/worker/gpu_model_runner.py:execute_model"
DRAFT = "vllm/v1/spec_decode/eagle.py:propose"


def frames(*places, code="step()"):
    pairs = (place.split(":") for place in places)
    return "".join(
        f'  File "/opt/vllm/lib/python3.12/site-packages/{path}", line 9, in {name}\n    {code}\n'
        for path, name in pairs
    )


def failure(*places, error="IndexError: pop", code="step()"):
    return f"Traceback (most recent call last):\n{frames(*places, code=code)}{error}\n"


def attention(*backends):
    return f"Using {backends[0]} attention backend out of potential backends: {list(backends)}.\n"


def experts(chosen, *backends):
    return f"Using '{chosen}' NvFp4 MoE backend out of potential backends: {list(backends)}.\n"


@pytest.mark.parametrize("name", EXPECTED)
def test_a_public_report_gets_its_cause_and_cure(name):
    diagnosis = diagnose_file(LOGS / name)
    said = f"{diagnosis.cause} {diagnosis.fix}"
    assert diagnosis.area == EXPECTED[name]["area"]
    assert [phrase for phrase in EXPECTED[name].get("says", ()) if phrase not in said] == []


@pytest.mark.parametrize("form", ["plain", "prefixed", "interleaved", "docker-json", "journalctl"])
def test_the_part_is_found_from_frames_or_else_from_words(form):
    for part, logs in PART_SAMPLES.items():
        found = [diagnose_stream(io.BytesIO(in_form(form, f"{log}\n"))).part for log in logs]
        assert found == [part] * len(logs)


@pytest.mark.parametrize("form", ["folded", "wrapped", "one-line", "curly-quotes"])
def test_frames_are_read_from_lines_that_were_broken_or_joined(form):
    log = in_form(form, failure(RUNNER, EXPERTS, error=FAULT))
    assert diagnose_stream(io.BytesIO(log)).part == "experts"


def test_torchs_frames_are_passed_over_however_many():
    deep = ["torch/nn/attention/__init__.py:call"] * 90
    diagnosis = diagnose_text(failure(RUNNER, EXPERTS, *deep))
    assert diagnosis.part == "experts"
    assert "modular_kernel.py" in diagnosis.evidence[0]


def test_another_ranks_frames_are_not_taken_for_this_ones():
    ours = [f"(Worker pid=5) {line}\n" for line in failure(EXPERTS).splitlines()]
    theirs = f"(Worker pid=6) {frames(ATTENTION).splitlines()[0]}\n"
    assert diagnose_text("".join([*ours[:-1], theirs, ours[-1]])).part == "experts"


def test_dynamo_names_the_part_after_its_error():
    error = "torch._dynamo.exc.Unsupported: Data-dependent branching\n\nfrom user code:"
    log = failure(RUNNER, "torch/_dynamo/exc.py:fail", error=error) + frames(DRAFT, EXPERTS)
    diagnosis = diagnose_text(log)
    assert diagnosis.part == "experts"
    assert "--enforce-eager" in diagnosis.fix


@pytest.mark.parametrize(
    ("given", "log", "suspects"),
    [
        ({"kv_cache_dtype": "fp8", "moe_backend": "b12x"}, failure(ATTENTION), "--kv-cache-dtype"),
        ({"kv_cache_dtype": "fp8", "moe_backend": "b12x"}, failure(EXPERTS), "--moe-backend"),
        ({"speculative_config": {}, "seed": 1}, failure(DRAFT, RUNNER), "--speculative-config"),
        ({"enable_lora": True, "seed": 1}, failure(RUNNER), "--enable-lora"),
        ({"enable_lora": True}, failure(ATTENTION), ""),
        ({"enable_prefix_caching": False}, failure("vllm/v1/core/block_pool.py:free"), ""),
        (
            {"enable_lora": True, "pipeline_parallel_size": 2},
            failure(RUNNER, error="NotImplementedError: Pipeline parallelism is not supported"),
            "--pipeline-parallel-size",
        ),
    ],
)
def test_only_arguments_that_bear_on_the_part_are_suspected(given, log, suspects):
    diagnosis = diagnose_text(run({"model": "m", **given}) + log)
    assert " ".join(diagnosis.suspects) == suspects
    assert diagnosis.fix.startswith(f"Run without {suspects}") == bool(suspects)


def test_a_feature_that_the_error_names_is_suspected_only_if_it_was_on():
    log = failure(RUNNER, EXPERTS, error="KeyError: 'mtp.fc'")
    drafted = diagnose_text(run({"model": "m", "speculative_config": {}}) + log)
    assert "under speculative decoding" in drafted.cause
    assert "speculative" not in str(diagnose_text(run({"model": "m", "seed": 1}) + log))


@pytest.mark.parametrize(
    ("before", "place", "said", "unsaid"),
    [
        (attention("TRITON_ATTN"), ATTENTION, "No other --attention-backend", "Try"),
        (attention("FLASHINFER", "FLEX"), ATTENTION, "--attention-backend FLEX", "TRITON"),
        (run({}, "0.11.0"), ATTENTION, "VLLM_ATTENTION_BACKEND=TRITON_ATTN", "backend TRITON"),
        (run({"model": "a/DeepSeek-V3"}), ATTENTION, "TRITON_MLA", "TRITON_ATTN"),
        (run({"model": "a/DeepSeek-V4"}), ATTENTION, "Upgrade", "TRITON"),
        (run({}, "0.16.0"), EXPERTS, "From vLLM 0.17", "Try"),
        (run({}, "0.1.dev9+g1"), EXPERTS, "Try --moe-backend", "From vLLM"),
        (run({"model": "a/b-NVFP4"}), EXPERTS, "--moe-backend marlin", "triton"),
        ("quantization=None,\n", EXPERTS, "--moe-backend triton", "marlin"),
        (experts("VLLM_CUTLASS", "TRITON", "VLLM_CUTLASS", "MARLIN"), EXPERTS, "marlin", "triton"),
        (experts("B12X", "B12X", "VLLM_CUTLASS", "MARLIN"), EXPERTS, "marlin", "cutlass"),
        (run({"model": "a/b-NVFP4"}), EXPERTS, "Try --moe-backend", "--moe-backend cutlass"),
        ("", DRAFT, "If the run had --speculative-config", "Try"),
    ],
)
def test_only_settings_that_this_run_could_use_are_suggested(before, place, said, unsaid):
    fix = diagnose_text(before + failure(place)).fix
    assert said in fix
    assert unsaid not in fix


def test_a_setting_in_use_is_not_suggested():
    log = run({"enforce_eager": True}) + SAMPLES["stops"]["stops-compiling"]
    assert "already had --enforce-eager" in diagnose_text(log).fix


def test_a_crash_while_serving_lists_what_was_selected_with_its_swap():
    chosen = attention("FLASH_ATTN", "TRITON_ATTN") + "Using FlashInfer for top-p sampling.\n"
    chosen += "Selected AKernel for Fp8LinearMethod\nUsing BKernel for NVFP4 GEMM\n"
    start = run({"model": "m", "speculative_config": {}}) + chosen + START.splitlines(True)[-1]
    diagnosis = diagnose_text(start + TRAFFIC + failure(RUNNER, error=FAULT))
    assert diagnosis.fix.startswith("Run without --speculative-config.")
    for swap in ("FLASHINFER_SAMPLER=0", "backend TRITON_ATTN", "KERNELS=AKernel", "BKernel"):
        assert swap in diagnosis.fix
    assert "Try --enforce-eager" not in diagnosis.fix
    assert diagnosis.rehearse is None


def test_an_errors_own_advice_is_passed_on_but_not_torchs():
    fix = diagnose_text(failure(RUNNER, error="ValueError: Too wide. Set WIDE=1 to allow it.")).fix
    assert '"Set WIDE=1 to allow it."' in fix
    error = "RuntimeError: No. Set TORCHDYNAMO_VERBOSE=1 for more."
    assert "advises" not in diagnose_text(failure(RUNNER, error=error)).fix


def test_a_width_that_does_not_divide_gets_fewer_ranks():
    assert "smaller --tensor-parallel-size" in diagnose_text(PART_SAMPLES["linear"][0]).fix


def test_a_library_that_fails_is_taken_back_to_the_releases_time():
    diagnosis = diagnose_text(run({}, "0.20.1") + failure(RUNNER, "numba/core/a.py:go"))
    command = "uv pip install --reinstall-package numba --exclude-newer 2026-04-20 numba"
    assert command in diagnosis.commands


SOURCE = (
    b'assert width % 8 == 0\nraise ValueError(\n    f"{name} has too many "\n    f"heads here")'
)


def keep_source(cache, kind):
    (folder := cache / "downloads" / "0a").mkdir(parents=True)
    if kind == "whl":
        with zipfile.ZipFile(folder / "vllm-0.40.0-py3-none-any.whl", "w") as wheel:
            wheel.writestr("vllm/moved.py", SOURCE)
    else:
        with tarfile.open(folder / "vllm-0.40.0.tar.gz", "w:gz") as sdist:
            member = tarfile.TarInfo("vllm-0.40.0/vllm/moved.py")
            member.size = len(SOURCE)
            sdist.addfile(member, io.BytesIO(SOURCE))
    return next(folder.iterdir())


@pytest.mark.parametrize("kind", ["whl", "sdist"])
@pytest.mark.parametrize(
    ("code", "error", "said"),
    [
        ("raise E(", "ValueError: 'X' has too many heads here", "still has the failing message"),
        ("raise E(", "ValueError: 'X' has too few layers", "message is gone from 0.40"),
        ("assert width % 8 == 0", "AssertionError", "still has the failing check"),
        ("assert width % 16 == 0", "AssertionError", "check is gone from 0.40"),
    ],
)
def test_an_old_fault_is_looked_up_in_the_newest_source(empty_cache, kind, code, error, said):
    keep_source(empty_cache, kind)
    fix = diagnose_text(run({}, "0.28.0") + failure(RUNNER, error=error, code=code)).fix
    assert "0.28.0 is from August 2026, and is 12 releases behind 0.40." in fix
    assert said in fix


def test_nothing_is_claimed_of_a_source_that_is_damaged_or_not_newer(empty_cache):
    archive, log = keep_source(empty_cache, "sdist"), failure(RUNNER, code="assert width == 12345")
    assert "Upgrade" not in diagnose_text(run({}, "0.40.0") + log).fix
    archive.write_bytes(archive.read_bytes()[:50])
    assert diagnose_text(run({}, "0.28.0") + log).fix.endswith("behind 0.40.")


@pytest.mark.parametrize("text", ["Warning: only do this if", "bad (warning: slow)"])
def test_an_exception_that_mentions_a_warning_still_counts(text):
    assert diagnose_text(failure(EXPERTS, error=f"ValueError: {text}")).part == "experts"
    known = f"RuntimeError: {text} CUDA out of memory."
    assert diagnose_text(failure(EXPERTS, error=known)).confirmed


BAR = "Loading safetensors checkpoint shards:   0% Completed | 0/3 [00:00<?, ?it/s]\n"


@pytest.mark.parametrize("error", ["AssertionError", "AssertionError: ", f"AssertionError {BAR}"])
@pytest.mark.parametrize("after", ["", BAR, "(Other pid=4) INFO 03-04 10:00:01 [a.py:1] Ready\n"])
def test_a_bare_assertion_in_a_weight_loader_is_no_kill(error, after):
    log = failure("vllm/model_executor/parameter.py:load_row_parallel_weight", error=error)
    assert diagnose_text(BAR + log + after + DIED).part == "checkpoint"


def test_a_workers_error_is_read_where_only_the_engines_report_of_it_was_pasted():
    error = "RuntimeError: Worker failed with error 'MoE tile is wrong', please check the stack"
    assert diagnose_text(failure(RUNNER, error=error) + DIED).part == "experts"


def test_a_thread_that_runs_the_model_is_blamed_before_the_one_that_waited_for_it():
    thread = f"Exception in thread Thread-2:\n{failure(RUNNER, EXPERTS)}"
    diagnosis = diagnose_text(f"{thread}EngineCore failed to start.\n{failure(ATTENTION)}")
    assert diagnosis.part == "experts"


def test_a_server_whose_input_thread_died_is_not_healthy():
    thread = f"Exception in thread Thread-5:\n{failure('vllm/v1/engine/core.py:process_input')}"
    assert not diagnose_text(START + thread).ok


def test_a_warning_about_accuracy_hides_no_failure():
    warning = SAMPLES["garbage"]["accuracy-warning"] + "\n"
    assert diagnose_text(warning + START).rule == "accuracy-warning"
    assert diagnose_text(warning + failure(EXPERTS)).part == "experts"
    assert diagnose_text(f"{warning}vLLM is using nccl==2\n").rule == "stops-in-first-collective"
