"""Tokens a second with a model's shapes and random weights, on a GPU. Runs in the engine's Python.

    ENVIRONMENT/bin/python benchmarks/throughput.py MODEL_FOLDER [vLLM's arguments]

Run it with no arguments, and with those that `archwright serve --dry-run` prints.
"""

import json
import os
import random
import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "src/archwright/rehearse"))

from probes import workload
from vllm import LLM, EngineArgs, SamplingParams

LOADS = {"decode, 1": (1, 64, 256), "decode, 32": (32, 64, 256), "prefill, 4": (4, 8000, 1)}
"""The requests, and the prompt's and the answer's tokens of each."""
REPEATS = 5


def rate(engine: LLM, requests: int, prompt: int, answer: int) -> float:
    # Fresh prompts, so that the prefix cache has none of them.
    prompts = [{"prompt_token_ids": random.choices(range(9999), k=prompt)} for _ in range(requests)]
    sampling = SamplingParams(max_tokens=answer, ignore_eos=True, temperature=0, detokenize=False)
    started = time.perf_counter()
    engine.generate(prompts, sampling, use_tqdm=False)
    return requests * max(prompt, answer) / (time.perf_counter() - started)


def main(model: str, *arguments: str) -> None:
    # As `vllm serve` does: CUDA cannot be used in a forked process.
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
    parsed = workload.parse(workload.serve_parser(), model, arguments)
    if not any(Path(model).glob("tokenizer*")):
        parsed.skip_tokenizer_init, parsed.reasoning_parser = True, ""
    engine = LLM.from_engine_args(EngineArgs.from_cli_args(parsed))
    medians = {}
    for name, load in LOADS.items():
        rate(engine, *load)
        medians[name] = round(statistics.median(rate(engine, *load) for _ in range(REPEATS)))
    print(json.dumps({"model": model, "arguments": arguments, "tokens_per_second": medians}))


if __name__ == "__main__":
    main(*sys.argv[1:])
