"""The bytes of a decode step, from models made of plain objects, and the rate that follows."""

from types import SimpleNamespace

import pytest

from archwright.cli.rehearsal_report import prediction_lines
from archwright.environment.probing import Events
from archwright.gpu.hardware import find_hardware
from archwright.rehearse.prediction import predict
from archwright.rehearse.probes.events import TokenReads
from archwright.rehearse.probes.reads import cache_reads, weight_reads
from archwright.rehearse.report import Rehearsal


class Tensor:
    def __init__(self, nbytes):
        self.nbytes = nbytes

    def data_ptr(self):
        return id(self)

    def numel(self):
        return self.nbytes

    untyped_storage = None


class Module:
    def named_children(self):
        return [(name, each) for name, each in vars(self).items() if isinstance(each, Module)]

    def named_parameters(self, recurse):
        return [(name, each) for name, each in vars(self).items() if isinstance(each, Tensor)]


def module(kind="Linear", **attributes):
    made = type(kind, (Module,), {})()
    vars(made).update(attributes)
    return made


@pytest.mark.parametrize("head", ["own", "tied", "none"])
def test_the_head_is_read_once_and_no_embedding_is(head):
    table = Tensor(1000)
    model = module(
        embed=module("VocabParallelEmbedding", weight=table),
        per_layer=module("VocabParallelEmbedding", weight=Tensor(9000)),
    )
    if head != "none":
        model.head = module("ParallelLMHead", weight=table if head == "tied" else Tensor(1000))
    assert weight_reads(model, 0) == {"head": 1000}


def test_a_first_pipeline_stage_has_no_head():
    model = module(embed=module("VocabParallelEmbedding", weight=Tensor(1000)))
    assert not weight_reads(model, 0, has_head=False)


def test_only_active_experts_count_and_no_tower_does():
    moved = SimpleNamespace(scales=SimpleNamespace(data=Tensor(800)), workspace=Tensor(99999))
    model = module(
        _tower_model_names=("inner.visual",),
        inner=module(visual=module(weight=Tensor(5000))),
        attention=module("Qwen3Attention", qkv=module(weight=Tensor(70))),
        shared=module("SharedExperts", up=module(weight=Tensor(30))),
        routed=module("RoutedExperts", top_k=2, w13_weight=Tensor(1600)),
        converted=module("RoutedExperts", top_k=2, global_num_experts=8, quant_method=moved),
    )
    assert weight_reads(model, 16) == {"attention": 70, "dense": 30, "experts": 200 + 200}


def layer(per_state=1, is_draft=False, topk=None, **policy):
    spec = SimpleNamespace(
        num_heads=2, state_content_size_bytes=5, tokens_per_state=per_state, topk_buffer_width=topk
    )
    manager = SimpleNamespace(params=SimpleNamespace(**policy))
    return SimpleNamespace(spec=spec, is_draft=is_draft, manager_config=manager, manager_cls=object)


@pytest.mark.parametrize(
    ("one", "expected"),
    [
        (layer(), {"kv_cache": 40960}),
        (layer(sliding_window=128), {"kv_cache": 1280}),
        (layer(sliding_window=8192), {"kv_cache": 40960}),
        (layer(per_state=4), {"kv_cache": 10240}),
        (layer(topk=2048), {"kv_cache": 20480}),
        (layer(per_state=-1), {"state": 10}),
        (layer(is_draft=True), {}),
    ],
)
def test_a_cache_is_read_as_far_as_its_layer_looks(one, expected):
    assert cache_reads({"a": one}, {}) == expected
    assert cache_reads({"a": one}, {"b": "a"}) == {key: 2 * n for key, n in expected.items()}


def predicted(reads, gpu="gb10", ranks=1, arguments=()):
    fields = predict(Events(reads), find_hardware(gpu), ranks, arguments)
    known = {"model": "m", "gpu": gpu, "gpu_name": gpu, "driver": 580, "engine": "0", "on": "x"}
    return Rehearsal(verdict="runs", log="", cpu_seconds=0, peak_bytes=0, **known, **fields)


GPT_OSS_20B = [TokenReads(0, {"experts": 1385 * 10**6, "attention": 2490 * 10**6})]


def test_the_band_holds_a_published_rate_and_the_screen_names_the_parts():
    result = predicted(GPT_OSS_20B)
    assert result.prediction.low < 46.13 < result.prediction.high
    assert result.to_json()["bytes_per_token"] == 3875 * 10**6
    assert prediction_lines(result)[1:] == [
        "3.9 GB read for each token: attention 2.5 GB, experts 1.4 GB"
    ]
    assert not prediction_lines(result.model_copy(update={"verdict": "fails"}))


def test_a_draft_changes_no_figure_and_that_is_said():
    drafted = predicted(GPT_OSS_20B, arguments=("--speculative-config", '{"method": "mtp"}'))
    assert drafted.decode_tokens_per_second == predicted(GPT_OSS_20B).decode_tokens_per_second
    assert "gain is not predicted" in prediction_lines(drafted)[-1]


def test_an_unmeasured_gpu_gets_the_bytes_and_no_rate():
    result = predicted(GPT_OSS_20B, "b200")
    assert (result.bytes_per_token, result.decode_tokens_per_second) == (3875 * 10**6, None)
    assert "No rate" in prediction_lines(result)[-1]


def test_stages_add_up_and_each_waits_for_its_slowest_rank():
    reads = [TokenReads(0, {"dense": 12}), TokenReads(0, {"dense": 10}), TokenReads(1, {"head": 5})]
    result = predicted(reads, ranks=4)
    assert (result.bytes_per_token, result.decode_tokens_per_second) == (17, None)


def test_a_model_that_did_not_load_has_no_prediction():
    assert predicted([]).to_json()["prediction"] is None
