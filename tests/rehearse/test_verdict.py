from types import SimpleNamespace

import pytest

from archwright.environment.probing import Events
from archwright.rehearse import Rehearsal, find_hardware, record_evidence
from archwright.rehearse.alternatives import propose
from archwright.rehearse.device.launches import Refusal
from archwright.rehearse.device.trace import Fault, Trace
from archwright.rehearse.probes.events import (
    DownloadFailed,
    EngineError,
    Finished,
    ModulePassedOver,
    NoTokenizer,
    Stage,
    TooManySequences,
)
from archwright.rehearse.report import Compile
from archwright.rehearse.summary import backends_in
from archwright.rehearse.verdict import judge
from archwright.store.evidence import proofs_of

LINEAR = "vllm/model_executor/kernels/linear/scaled_mm/cutlass.py:apply_weights"
MOE = "vllm/model_executor/layers/fused_moe/oracle/mxfp4.py:convert"
MLA = "vllm/v1/attention/backends/mla/triton_mla.py:forward_mqa"


KV_CHECK = "vllm/v1/core/kv_cache_planning.py:_check_enough_kv_cache_memory"
SKIPPED = Compile(compiler="FlashInfer", name="xqa", files=3, cpu_seconds=1, checked=False)


def stopped_by(kind, *others, stack=(LINEAR,), modules=(), trace=None, **fields):
    error = EngineError(kind, "some words", tuple(stack), kinds=(kind,), **fields)
    return judge(trace or Trace(), Events([error, *others]), modules)


@pytest.mark.parametrize(
    ("judged", "verdict"),
    [
        (lambda: stopped_by("RuntimeError"), "fails"),
        (lambda: stopped_by("OutOfMemoryError"), "does-not-fit"),
        (lambda: stopped_by("OutOfMemoryError", after_reading=True), "unknown"),
        (lambda: stopped_by("RuntimeError", trace=Trace(out_of_memory=True)), "does-not-fit"),
        (lambda: stopped_by("ValueError", stack=[KV_CHECK]), "does-not-fit"),
        (lambda: stopped_by("AssertionError", after_reading=True), "unknown"),
        (lambda: stopped_by("Error", stack=["flashinfer/jit/cubin_loader.py:get"]), "unknown"),
        (lambda: stopped_by("ENOSPC"), "unknown"),
        (lambda: stopped_by("ImportError", stack=()), "unknown"),
        (lambda: stopped_by("Error", NoTokenizer(True), stack=["vllm/processing.py:f"]), "unknown"),
        (lambda: stopped_by("Error", stack=["vllm/processing.py:f"]), "fails"),
        (lambda: stopped_by("KeyError", ModulePassedOver("xqa")), "unknown"),
        (lambda: stopped_by("RuntimeError", modules=[SKIPPED]), "fails"),
    ],
)
def test_an_error_counts_only_if_the_stand_ins_cannot_have_caused_it(judged, verdict):
    assert judged().verdict == verdict


def test_an_engine_runs_only_if_every_module_was_compiled():
    trace = Trace(kernels=[SimpleNamespace(launches=1)])
    assert judge(trace, Events([Finished()])).verdict == "runs"
    assert judge(trace, Events([Finished()]), [SKIPPED]).verdict == "unknown"
    judged = judge(trace, Events([ModulePassedOver("xqa"), Finished()]), [SKIPPED])
    assert (judged.verdict, "--compile-all" in judged.fix) == ("unknown", True)


def test_too_few_mamba_states_are_cured_by_fewer_sequences():
    judged = stopped_by("ValueError", TooManySequences(57))
    assert judged.verdict == "does-not-fit"
    assert "`--max-num-seqs 57`" in judged.fix


def test_an_engine_that_vanishes_proves_nothing():
    judged = judge(Trace(), Events([Stage("loading", "loading")]), stopped="ran past 9 s")
    assert (judged.verdict, judged.error) == ("unknown", "the engine ran past 9 s while loading")


def test_a_launch_that_an_autotuner_tries_may_be_refused():
    refusal = Refusal("shared-memory", "too much", 1)
    for place, verdict in (("flashinfer/autotuner.py:profile", "unknown"), (LINEAR, "fails")):
        trace = Trace()
        trace.add_fault(Fault("gemm", refusal, stack=[place]))
        assert judge(trace, Events()).verdict == verdict


def test_backends_come_from_the_table_or_from_older_messages():
    log = (
        "INFO [utils.py:415]   layer     | count | backend           | modules\n"
        "INFO [utils.py:415]   attention |    36 | FLASHINFER        | layers.[0-35].attn\n"
        "INFO [utils.py:415]   linear    |     2 | Marlin [w=nvfp4]  | lm_head\n"
        "INFO [mxfp4.py:1] Using 'MARLIN' Mxfp4 MoE backend.\n"
    )
    assert backends_in(log) == {"attention": "FLASHINFER", "linear": "Marlin", "moe": "MARLIN"}


def failure(*failed_in, verdict="fails", **fields):
    choices = {"--moe-backend": ("triton", "marlin"), "--attention-backend": ()}
    fixed = {"model": "m", "gpu": "gb10", "gpu_name": "", "driver": 580, "engine": "1", "on": ""}
    costs = {"log": "", "cpu_seconds": 0, "peak_bytes": 0}
    return Rehearsal(
        verdict=verdict, failed_in=failed_in, choices=choices, **fixed, **costs, **fields
    )


def test_one_other_backend_is_proposed_for_each_part_that_failed():
    gb10, failed = find_hardware("gb10"), failure((MOE, "repack"), (MOE, "gemm"), (MLA, "decode"))
    first = propose(failed, gb10, [])
    assert first == [("moe-backend", "triton"), ("attention-backend", "TRITON_MLA")]
    assert propose(failure((MOE,)), gb10, first) == [("moe-backend", "marlin")]


def test_only_a_failed_download_gives_an_unknown_verdict_something_to_try():
    def proposed(*events):
        judged = stopped_by("ConnectionError", *events, trace=Trace(shortfall="no download"))
        assert judged.verdict == "unknown"
        return propose(failure(*judged.failed_in, verdict="unknown"), find_hardware("b200"), [])

    loader = "flashinfer/jit/cubin_loader.py:get_artifact"
    assert proposed(DownloadFailed((loader, MOE))) == [("moe-backend", "triton")]
    assert proposed(DownloadFailed((loader, MLA))) == [("attention-backend", "TRITON_MLA")]
    assert proposed() == []


@pytest.mark.parametrize(
    ("verdict", "works_with", "kept"),
    [
        ("runs", None, [(True, "")]),
        ("fails", ("--moe-backend", "triton"), [(False, "")]),
        ("unknown", ("--moe-backend", "triton"), [(True, "--moe-backend triton")]),
        ("unknown", None, []),
        ("does-not-fit", ("--max-num-seqs", "16"), []),
    ],
)
@pytest.mark.usefixtures("empty_cache")
def test_a_pass_with_other_settings_is_recorded_with_them(verdict, works_with, kept):
    engine, model = SimpleNamespace(wheel_sha256="a" * 64), SimpleNamespace(name="org/model")
    case = SimpleNamespace(engine=engine, model=model, hardware=find_hardware("b200"))
    record_evidence(case, failure(verdict=verdict, works_with=works_with))
    assert [(proof.ok, proof.arguments) for proof in proofs_of("a" * 64)] == kept


def test_a_kernel_that_several_parts_use_belongs_to_the_one_that_called_it():
    repack, graph = "vllm/_custom_ops.py:gptq_marlin_repack", "vllm/compilation/cuda_graph.py:run"
    gb10 = find_hardware("gb10")
    assert propose(failure((repack, MOE, graph)), gb10, []) == [("moe-backend", "triton")]
    assert propose(failure((graph, "an odd error")), gb10, []) == [("enforce-eager", "")]


def test_nothing_is_proposed_that_is_in_use_or_that_the_engine_lacks():
    gb10 = find_hardware("gb10")
    in_use = ("--attention_backend=TRITON_MLA", "--kv-cache-dtype", "fp8")
    assert propose(failure((MLA,), arguments=in_use), gb10, []) == [("kv-cache-dtype", "bfloat16")]
    assert propose(failure((MOE,), (LINEAR,)), gb10, []) == []


@pytest.mark.parametrize(
    ("gpu", "weights", "longest", "proposed"),
    [
        ("rtx5090", 16, 100_000, [("max-model-len", "90000")]),
        ("rtx5090", 40, None, [("tensor-parallel-size", "2")]),
        ("gb10", 90, None, [("gpu-memory-utilization", "0.78")]),
        ("gb10", 640, None, []),
    ],
)
def test_what_is_proposed_for_a_model_that_does_not_fit(gpu, weights, longest, proposed):
    failed = failure(verdict="does-not-fit", weights_gib=weights, longest_context=longest)
    assert propose(failed, find_hardware(gpu), []) == proposed


def test_a_setting_is_in_use_however_it_was_given(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("moe_backend: triton\n")
    for in_use in (
        ("--moe-backend", "marlin", "--moe-backend=triton"),
        ("--kernel-config", '{"moe_backend": "triton"}'),
        ("--config", str(file)),
    ):
        failed = failure((MOE,), arguments=in_use)
        assert propose(failed, find_hardware("gb10"), []) == [("moe-backend", "marlin")]
