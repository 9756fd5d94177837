"""The official wheel of the newest release, with its locked packages, on a virtual GB10."""

import json

import pytest

from archwright.engine.model_files import find_model
from archwright.gpu.target import choose_target
from archwright.recipe.catalog import releases
from archwright.rehearse.find_engine import find_engine
from archwright.rehearse.rehearsal import rehearse as rehearse_case
from archwright.rehearse.run import Case
from archwright.wheels.choose import WheelQuery
from support.checkpoints import DENSE, NVFP4_MOE, file_of, repository, tensors_of

pytestmark = [pytest.mark.toolchain, pytest.mark.xdist_group("rehearse")]


@pytest.fixture
def rehearse(archwright, tmp_path, monkeypatch):
    # FlashInfer's sampler takes minutes to compile.
    monkeypatch.setenv("VLLM_USE_FLASHINFER_SAMPLER", "0")
    common = ("--gpu", "gb10", "--wheel", f"vllm=={releases()[0]}", "--plain")

    def call(*options, arguments=(), **changes):
        (tmp_path / "config.json").write_text(json.dumps(DENSE | changes))
        return archwright(
            "rehearse", tmp_path, *common, *options, "--", "--enforce-eager", *arguments
        )

    return call


def test_ptx_that_the_driver_refuses_is_named_and_a_way_round_is_found(rehearse, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(file_of(tensors_of(DENSE)))
    outcome = rehearse("--json")
    result = outcome.json
    assert (outcome.status, result["verdict"]) == (1, "fails")
    assert "unsupported toolchain" in result["error"]
    assert all("flash_fwd" in kernel["name"] for kernel in result["kernels"] if kernel["fault"])
    assert result["backends"]["attention"] == "FLASH_ATTN"
    assert result["stages"][-3:] == ["prefill and decode", "sampling", "a full batch"]
    assert result["works_with"] == ["--attention-backend", "TRITON_ATTN"]
    assert result["weights_gib"] == pytest.approx(2 * 32768 * 256 * 2 / 2**30, rel=0.1)
    assert result["longest_context"] == 512
    assert result["tensors_checked"] == len(tensors_of(DENSE))
    reads = result["prediction"]["reads"]
    assert (reads["head"], reads["kv_cache"]) == (32768 * 256 * 2, 4096 * 2 * 2 * 64 * 2)

    assert rehearse("--json").json["cached"]
    assert "-- --enforce-eager --attention-backend TRITON_ATTN\n" in rehearse().stdout


def test_a_parser_that_the_server_lacks_is_refused(rehearse):
    outcome = rehearse(arguments=("--enable-auto-tool-choice", "--tool-call-parser", "hermess"))
    assert outcome.status == 2
    assert "invalid tool call parser: hermess" in outcome.stderr


def test_weights_that_do_not_fit_are_measured(rehearse):
    result = rehearse("--json", intermediate_size=1 << 28).json
    assert (result["verdict"], result["works_with"]) == ("does-not-fit", None)
    assert result["weights_gib"] == pytest.approx(3 * 256 * 2 / 4, rel=0.01)
    assert "no safetensors files" in result["unchecked"][0]


def test_a_diffusion_model_is_given_whole_canvases(rehearse, tmp_path):
    schedule = {"t_min": 0.4, "t_max": 0.8, "stability_threshold": 1, "confidence_threshold": 0.1}
    sampler = {"_cls_name": "EntropyBoundSamplerConfig", "entropy_bound": 0.1}
    (tmp_path / "generation_config.json").write_text(
        json.dumps(schedule | {"sampler_config": sampler})
    )
    text = {key: value for key, value in DENSE.items() if isinstance(value, int)}
    text |= {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 128}
    triton = ("--moe-backend=triton", "--attention-backend=TRITON_ATTN")
    result = rehearse(
        "--json",
        "--tries=0",
        arguments=("--language-model-only", "--max-num-seqs=2", *triton),
        architectures=["DiffusionGemmaForBlockDiffusion"],
        model_type="diffusion_gemma",
        text_config=text | {"global_head_dim": 64, "num_global_key_value_heads": 2},
        vision_config={"model_type": "gemma4_vision"},
        canvas_length=16,
    ).json
    assert (result["verdict"], result["error"]) == ("runs", None)


def test_a_missing_scale_is_refused_before_the_download_begins(hub):
    tensors = tensors_of(NVFP4_MOE)
    del tensors["model.layers.0.mlp.experts.3.down_proj.input_scale"]
    hub.add("a/moe", files := repository(NVFP4_MOE, tensors, shards=2))
    target, downloads = choose_target("gb10"), []
    engine = find_engine(target, WheelQuery(wheel=f"vllm=={releases()[0]}"))
    case = Case(
        engine,
        find_model("a/moe"),
        target.hardware,
        target.assumed_driver,
        ("--moe-backend", "cutlass"),
        on_loaded=lambda: downloads.append("begun"),
    )
    result = rehearse_case(case, tries=0, fresh=True)
    assert (result.verdict, result.checkpoint_fault, downloads) == ("fails", True, [])
    assert "w2_input_scale for expert 3" in result.error
    whole = sum(len(files[name]) for name in files if name.endswith(".safetensors"))
    assert sum(hub.sent.values()) < whole / 100
