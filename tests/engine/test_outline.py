"""Reading a checkpoint without its weights, from a local Hub and from folders."""

import json
import random
import struct

import pytest

from archwright.engine import outline
from archwright.engine.drafts import has_draft_head
from archwright.engine.model_files import find_model
from archwright.engine.outline import outline_of
from archwright.engine.tensor_headers import DamagedFileError, parse_header, plan_reads
from support.checkpoints import DENSE, NVFP4_MOE, file_of, repository, tensors_of

MANY = NVFP4_MOE | {"num_experts": 200, "vocab_size": 512}
SMALL = DENSE | {"vocab_size": 64}


def laid_out(found, folder):
    folder.mkdir()
    found.lay_out(folder, folder / "values")
    values = json.loads((folder / "values").read_text()).values()
    return {name: bytes.fromhex(text) for file in values for name, text in file.items()}


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        (folder / name).write_bytes(data)
    return str(folder)


@pytest.fixture
def ranges(monkeypatch):
    """The ranges that were asked of the Hub."""
    from archwright.engine.hub import Repository

    asked, read = [], Repository.read
    monkeypatch.setattr(Repository, "read", lambda *given: asked.append(given[2:]) or read(*given))
    return asked


def test_a_thousand_scales_take_a_few_requests_and_a_second_start_none(hub, tmp_path, ranges):
    files = repository(MANY, tensors := tensors_of(MANY), shards=3)
    hub.add("a/moe", files)
    found = outline_of(find_model("a/moe"))
    values = laid_out(found, tmp_path / "out")
    assert found.values_read == (1200, 1200)
    assert values["model.layers.0.mlp.experts.7.up_proj.input_scale"] == struct.pack("<f", 0.01)
    assert set(found.tensor_names) == set(tensors)
    assert len(ranges) == 3 * 3
    for name in (name for name in files if name.endswith(".safetensors")):
        copy = (tmp_path / "out" / name).read_bytes()
        assert (len(copy), copy[:9999]) == (len(files[name]), files[name][:9999])

    sent = dict(hub.sent)
    assert outline_of(find_model("a/moe")).digest == found.digest
    assert hub.sent == sent
    assert outline_of(find_model(write(tmp_path / "own", files))).digest == found.digest


def test_scattered_scales_are_sampled_by_whole_experts(hub, tmp_path, ranges, monkeypatch):
    monkeypatch.setattr(outline, "MAX_REQUESTS", 20)
    hub.add("a/moe", repository(MANY, tensors_of(MANY), by_type=False))
    found = outline_of(find_model("a/moe"))
    values = laid_out(found, tmp_path / "out")
    experts = {int(name.split(".")[5]) for name in values}
    assert found.values_read == (6 * len(experts), 1200)
    assert max(experts) > 150
    assert len(ranges) <= 2 + 21


def test_the_digest_follows_shapes_and_scales(tmp_path):
    tensors, scale = tensors_of(MANY), "model.layers.0.mlp.experts.0.up_proj.input_scale"
    changes = [{}, {scale: ("F32", [], 0.5)}, {"model.norm.weight": ("BF16", [1, 256])}]
    folders = (write(tmp_path / "m", repository(MANY, tensors | each)) for each in changes)
    assert len({outline_of(find_model(folder)).digest for folder in folders}) == 3


@pytest.mark.parametrize("head", [{}, {"mtp.fc.weight": ("BF16", [8, 8])}])
def test_a_single_file_tells_whether_its_draft_head_was_kept(hub, head):
    hub.add("a/one", repository(SMALL | {"mtp_num_hidden_layers": 1}, tensors_of(SMALL) | head))
    assert has_draft_head(find_model("a/one")) is bool(head)


WHOLE = file_of(tensors_of(SMALL))
INDEX = "model.safetensors.index.json"


@pytest.mark.parametrize(
    ("files", "field", "words"),
    [
        ({}, "unread", "no safetensors"),
        ({INDEX: {"weight_map": {"w": "a.safetensors"}}}, "unread", "no safetensors"),
        ({"model.safetensors": b"version https://git-lfs"}, "unread", "Git LFS"),
        ({"model.safetensors": WHOLE[:-5]}, "fault", "its header describes"),
        ({"model.safetensors": WHOLE[:50]}, "fault", "within its header"),
        ({"model.safetensors": b""}, "fault", "not a safetensors file"),
        ({"model.safetensors": b"<!DOCTYPE html>"}, "fault", "not a safetensors file"),
        ({"a.safetensors": WHOLE, INDEX: {"weight_map": {"w": "b.safetensors"}}}, "fault", "b.saf"),
        (
            {"a.safetensors": WHOLE, INDEX: {"weight_map": {"w": "../a.safetensors"}}},
            "unread",
            "..",
        ),
    ],
)
def test_what_cannot_be_read_is_told_from_what_is_damaged(tmp_path, files, field, words):
    found = outline_of(find_model(write(tmp_path / "m", {"config.json": SMALL, **files})))
    assert words in getattr(found, field)


def test_a_hub_that_refuses_or_headers_past_the_limit_leave_it_open(hub, monkeypatch):
    for name in ("a/gated", "a/large"):
        hub.add(name, repository(SMALL, tensors_of(SMALL)))
    gated = find_model("a/gated")
    hub.tokens["a/gated"] = "secret"
    assert "gated" in outline_of(gated).unread
    monkeypatch.setattr(outline, "MAX_HEADERS_BYTES", 100)
    assert "limit" in outline_of(find_model("a/large")).unread
    assert hub.sent["model.safetensors"] == 8


def test_no_change_to_a_header_gives_another_error():
    chance, length = random.Random(7), struct.unpack("<Q", WHOLE[:8])[0]
    refused = 0
    for _ in range(1500):
        header = bytearray(WHOLE[8 : 8 + length])
        for _ in range(chance.randint(1, 3)):
            header[chance.randrange(length)] = chance.choice(b'0123456789-.e,:"[]{} \xff')
        try:
            tensors = parse_header("f", bytes(header), len(WHOLE))
        except DamagedFileError:
            refused += 1
        else:
            assert sum(each.end - each.start for each in tensors) == len(WHOLE) - 8 - length
    assert 500 < refused < 1500


@pytest.mark.parametrize("seed", range(10))
def test_planned_reads_keep_to_their_limits(seed):
    chance = random.Random(seed)
    table = {f"e.{n // 3}.{n}.s": ("U8", [chance.choice([4, 4, 900, 9000])]) for n in range(300)}
    content = file_of(table, by_type=False)
    header = content[8 : 8 + struct.unpack("<Q", content[:8])[0]]
    tiny = [each for each in parse_header("f", header, len(content)) if each.decides]
    requests, spare = chance.randint(5, 90), chance.choice([0, 5000, 90000])
    planned = plan_reads(tiny, requests, spare)
    assert 0 < len(planned) <= requests
    assert sum(span.end - span.start - 4 * len(span.tensors) for span in planned) <= spare
    assert all(s.start <= t.start < t.end <= s.end for s in planned for t in s.tensors)
