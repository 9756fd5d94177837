"""Starts a server, collects its greedy answers, and times it with vLLM's own benchmark."""

import contextlib
import random
from statistics import fmean, median
from typing import Any

from ...environment.probes.server import HOST, ServerError, ask, started

QUESTIONS = (
    "Write a Python function that merges two sorted lists, and explain how it works.",
    "Explain to a curious child why the sky is blue and sunsets are red.",
    "Write a short story about a lighthouse keeper who finds a letter.",
    "A train covers 180 km in 2.5 hours. How long does it need for 450 km? Show each step.",
    "Write a shell script that lists the ten largest files under a folder, with comments.",
    "Compare renting a home with buying one, and say when each makes sense.",
)
"""Half are code or arithmetic and half are prose, since a draft guesses the former better."""
TEXT = (
    "Bread needs only flour, water, salt and yeast. The baker mixes them into a dough, and kneads "
    "it until it is smooth. The yeast feeds on the sugars in the flour and gives off a gas, which "
    "makes the dough rise. After an hour or two the dough has doubled in size. It is then shaped "
    "into a loaf, left to rise once more, and baked in a hot oven until the crust is brown. "
)
PROMPT_TOKENS, ANSWER_TOKENS = 4096, 192
_COMPARED_TOKENS, _TOP, _PREFILLS = 32, 5, 3


def measure(arguments: list[str]) -> dict[str, Any]:
    """The fields of a `Measurement`. `arguments` are the model and those of `vllm serve`."""
    with started(arguments) as port:
        served = ask(port, "/v1/models")["data"][0]
        model, room = served["id"], served["max_model_len"] - _COMPARED_TOKENS
        prompts = [_chat_tokens(port, model, question) for question in QUESTIONS]
        text = _tokens(port, model, prompt=TEXT)
        long = (text * PROMPT_TOKENS)[: min(PROMPT_TOKENS, room)]
        answers = [answer_to(port, model, prompt) for prompt in (*prompts, long[: len(long) // 2])]
        # Each has another order, so that the prefix cache has none of it.
        fresh = [random.Random(seed).sample(long, len(long)) for seed in range(_PREFILLS)]
        prefill = benchmark(port, model, fresh, 1)
        decode = benchmark(port, model, prompts, min(ANSWER_TOKENS, room // 2))
        decoding = sum(decode["latencies"]) - sum(decode["ttfts"])
        return {
            "decode": (sum(decode["output_lens"]) - len(prompts)) / decoding,
            "prefill": len(long) / median(prefill["ttfts"]),
            "answers": answers,
            "likelihood": fmean(log_probabilities(port, model, text)),
        }


def _tokens(port: int, model: str, **request: Any) -> list[int]:
    return list(ask(port, "/tokenize", {"model": model, **request})["tokens"])


def _chat_tokens(port: int, model: str, question: str) -> list[int]:
    with contextlib.suppress(ServerError):  # A base model has no chat template.
        return _tokens(port, model, messages=[{"role": "user", "content": question}])
    return _tokens(port, model, prompt=question)


def _complete(port: int, model: str, prompt: list[int], **options: Any) -> Any:
    body = {"model": model, "prompt": prompt, "temperature": 0, "return_tokens_as_token_ids": True}
    return ask(port, "/v1/completions", body | options)["choices"][0]


def answer_to(port: int, model: str, prompt: list[int]) -> list[tuple[str, dict[str, float]]]:
    """Each token of the greedy answer, with the log-probabilities of the likeliest at its place."""
    options = {"max_tokens": _COMPARED_TOKENS, "logprobs": _TOP, "ignore_eos": True}
    found = _complete(port, model, prompt, **options)["logprobs"]
    return list(zip(found["tokens"], found["top_logprobs"], strict=True))


def log_probabilities(port: int, model: str, text: list[int]) -> list[float]:
    """One for each token of `text` but the first."""
    places = _complete(port, model, text, max_tokens=1, prompt_logprobs=0)["prompt_logprobs"]
    return [each[str(token)]["logprob"] for token, each in zip(text, places, strict=True) if each]


def benchmark(port: int, model: str, prompts: list[list[int]], tokens: int) -> dict[str, Any]:
    """`vllm bench serve` with one request at a time. Its own reader of prompts needs pandas."""
    from vllm.benchmarks import serve
    from vllm.benchmarks.datasets import SampleRequest
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    serve.add_cli_args(parser := FlexibleArgumentParser())
    serve.get_samples = lambda *_: [SampleRequest(each, len(each), tokens) for each in prompts]
    words = ["--host", HOST, "--port", str(port), "--model", model, "--dataset-name", "custom"]
    words += ["--max-concurrency", "1", "--num-warmups", "1", "--temperature", "0", "--ignore-eos"]
    words += ["--ready-check-timeout-sec", "0", "--skip-tokenizer-init", "--disable-tqdm"]
    result: dict[str, Any] = serve.main(parser.parse_args([*words, "--save-detailed"]))
    if result["completed"] != len(prompts):
        raise ServerError(f"only {result['completed']} of {len(prompts)} requests were answered")
    return result
