"""Starts vLLM on loopback, times its first token, samples a few more, and stops it."""

import time
from typing import Any

from ...environment.probes.server import ask, started

SAMPLINGS: list[dict[str, Any]] = [
    {"temperature": 0.8, "top_p": 0.9, "top_k": 20, "max_tokens": 1},
    {"temperature": 0.8, "top_p": 0.9, "max_tokens": 8},
    {"temperature": 0.8, "top_k": 20, "max_tokens": 8},
    {"temperature": 0, "max_tokens": 8},
]


def time_first_token(arguments: list[str]) -> dict[str, float]:
    """`arguments` are the model and those of `vllm serve`."""
    begun = time.monotonic()
    with started(arguments) as port:
        times = {"ready": time.monotonic() - begun}
        for sampling in SAMPLINGS:
            ask(port, "/v1/completions", {"prompt": "One, two, three,", **sampling})
            times.setdefault("first_token", time.monotonic() - begun)
    return times
