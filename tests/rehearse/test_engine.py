"""The official wheel of the newest release, with its locked packages, on a virtual GB10."""

import json

import pytest

from archwright.recipe.catalog import releases

pytestmark = [pytest.mark.toolchain, pytest.mark.xdist_group("rehearse")]

SMALL = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "vocab_size": 32768,
    "max_position_embeddings": 512,
    "tie_word_embeddings": False,
    "dtype": "bfloat16",
}


@pytest.fixture
def rehearse(archwright, tmp_path, monkeypatch):
    # FlashInfer's sampler takes minutes to compile.
    monkeypatch.setenv("VLLM_USE_FLASHINFER_SAMPLER", "0")
    common = ("--gpu", "gb10", "--wheel", f"vllm=={releases()[0]}", "--plain")

    def call(*options, arguments=(), **changes):
        (tmp_path / "config.json").write_text(json.dumps(SMALL | changes))
        return archwright(
            "rehearse", tmp_path, *common, *options, "--", "--enforce-eager", *arguments
        )

    return call


def test_ptx_that_the_driver_refuses_is_named_and_a_way_round_is_found(rehearse):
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
