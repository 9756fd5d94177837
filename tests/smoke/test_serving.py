import sys

import pytest

from archwright.smoke.probes import serving
from archwright.smoke.probes.verdict import Failure


@pytest.fixture(autouse=True)
def mock_engine(make_engine, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(make_engine().python))
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:9")


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("empty", "the final content is empty"),
        ("garbled", "expected 'Paris'"),
        ("blind", "expected 'blue'"),
        ("broken", "HTTP 500.*EngineDeadError"),
        ("unclean", "shut down with status 3"),
        ("stubborn", "after SIGTERM"),
        ("leaky", "left processes behind"),
    ],
)
def test_faults_of_a_server(model, words, monkeypatch):
    if model in ("stubborn", "leaky"):
        monkeypatch.setattr(serving, "SHUTDOWN_SECONDS", 2)
    with pytest.raises(Failure, match=words):
        serving.real_model(model, [], images=True)


def test_a_small_model_must_see_the_image():
    assert "text and images" in serving.planted_reply("planted", [], True, "OK")
    with pytest.raises(Failure, match="two different images gave the same odds"):
        serving.planted_reply("planted-blind", [], True, "OK")
