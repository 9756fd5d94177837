"""How far some arguments move a model's answers, on a GPU. Runs in the engine's Python.

    ENVIRONMENT/bin/python benchmarks/quality.py RESULT.json MODEL [vLLM's arguments]
    python benchmarks/quality.py --compare REFERENCE.json RESULT.json...

The text is Python's own manual, as `help()` shows it.
"""

import json
import math
import random
import sys
from pathlib import Path
from pydoc_data.topics import topics
from statistics import fmean

PIECES, LENGTH = 16, 512
REQUESTS = 80
"""Their answers end one by one, so a tapering draft takes each of its lengths."""


def pieces_for(engine):
    """A model without a tokenizer gets random tokens."""
    if engine.llm_engine.model_config.skip_tokenizer_init:
        return [random.Random(seed).choices(range(10, 200), k=LENGTH) for seed in range(PIECES)]
    pieces = (engine.get_tokenizer().encode(topics[name])[:LENGTH] for name in sorted(topics))
    return [piece for piece in pieces if len(piece) == LENGTH][:PIECES]


def record(result, model, *arguments):
    from vllm import LLM, EngineArgs, SamplingParams
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser = EngineArgs.add_cli_args(FlexibleArgumentParser())
    engine = LLM.from_engine_args(
        EngineArgs.from_cli_args(parser.parse_args(["--model", model, *arguments]))
    )

    def generate(prompts, samplings):
        prompts = [{"prompt_token_ids": each} for each in prompts]
        return engine.generate(prompts, samplings, use_tqdm=False)

    pieces, greedy = pieces_for(engine), {"temperature": 0, "detokenize": False, "ignore_eos": True}
    text = [
        (place[token].logprob, min(place, key=lambda each: place[each].rank))
        for output in generate(pieces, SamplingParams(max_tokens=1, prompt_logprobs=1, **greedy))
        for token, place in zip(output.prompt_token_ids, output.prompt_logprobs, strict=True)
        if place
    ]
    prompts = [pieces[at % PIECES][: 20 + at] for at in range(REQUESTS)]
    samplings = [SamplingParams(max_tokens=16 + at, logprobs=5, **greedy) for at in range(REQUESTS)]
    answers = [
        [
            (str(token), {str(key): each.logprob for key, each in place.items()})
            for token, place in zip(answer.token_ids, answer.logprobs, strict=True)
        ]
        for answer in (output.outputs[0] for output in generate(prompts, samplings))
    ]
    counts = {each.name: getattr(each, "value", 0) for each in engine.get_metrics()}
    draft = [counts.get(f"vllm:spec_decode_num_{kind}_tokens") for kind in ("accepted", "draft")]
    Path(result).write_text(json.dumps({"text": text, "answers": answers, "draft": draft}))


def first_gap(reference, answer):
    """How much less likely the reference finds the first token that differs, if any does."""
    for (ours, odds), (theirs, _) in zip(reference, answer, strict=True):
        if ours != theirs:
            return odds[ours] - odds.get(theirs, -math.inf)
    return None


def compare(*files):
    reference, *results = (json.loads(Path(file).read_text()) for file in files)
    for file, result in zip(files[1:], results, strict=True):
        pairs = list(zip(reference["text"], result["text"], strict=True))
        gaps = list(map(first_gap, reference["answers"], result["answers"]))
        gaps = [gap for gap in gaps if gap is not None]
        print(
            f"{Path(file).stem}: log-probabilities off by "
            f"{fmean(abs(a[0] - b[0]) for a, b in pairs):.3f}, "
            f"perplexity {math.exp(fmean(a[0] - b[0] for a, b in pairs)) - 1:+.1%}, "
            f"the same likeliest token {fmean(a[1] == b[1] for a, b in pairs):.1%}; "
            f"{len(gaps)} of {REQUESTS} answers differ, by at most {max(gaps, default=0):.3f}; "
            f"accepted and drafted {result['draft']}"
        )


if __name__ == "__main__":
    compare(*sys.argv[2:]) if sys.argv[1] == "--compare" else record(*sys.argv[1:])
