"""Runs a small checkpoint in vLLM, and holds it against float32 transformers on the CPU."""

import io
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from . import checkpoints, picture
from .agreement import Agreement, check_draws, check_kernels
from .checkpoints import Checkpoint, Spec
from .verdict import require
from .watching import watching

STEPS = 12
TOP = 20
_TEXT_LENGTHS = (5, 70, 200)
"""The last is longer than gpt-oss's sliding window."""
_DRAFT_COUNTS = ("draft", "accepted")
_IMAGE_PROMPT = "<|im_start|>user <|vision_start|><|image_pad|><|vision_end|>What is this?"


@dataclass(frozen=True)
class Prompt:
    kind: str
    request: dict[str, Any]
    """For vLLM."""
    inputs: dict[str, Any]
    """The same, for transformers."""


def prompts_for(checkpoint: Checkpoint) -> list[Prompt]:
    generator = torch.Generator().manual_seed(1)
    prompts = []
    for length in _TEXT_LENGTHS:
        tokens = torch.randint(300, 3000, (1, length), generator=generator)
        prompts.append(
            Prompt("text", {"prompt_token_ids": tokens[0].tolist()}, {"input_ids": tokens})
        )
    if checkpoint.drafts:
        tokens = torch.tensor([[*range(300, 320), checkpoint.reply[0]]])
        prompts += [Prompt("text", {"prompt_token_ids": tokens[0].tolist()}, {"input_ids": tokens})]
    for colour in picture.COLOURS if checkpoint.processor else ():
        image = Image.open(io.BytesIO(picture.disc_png(colour))).convert("RGB")
        inputs = checkpoint.processor(text=[_IMAGE_PROMPT], images=[image], return_tensors="pt")
        request = {"prompt": _IMAGE_PROMPT, "multi_modal_data": {"image": image}}
        prompts.append(Prompt("image", request, dict(inputs)))
    return prompts


def reference_logprobs(model: Any, prompt: Prompt, continuation: list[int]) -> Any:
    """A row for each position of the prompt followed by `continuation`."""
    inputs = {name: value for name, value in prompt.inputs.items() if name != "attention_mask"}
    added = torch.tensor([continuation])
    inputs["input_ids"] = torch.cat([inputs["input_ids"], added], dim=1)
    if (kinds := inputs.get("mm_token_type_ids")) is not None:
        inputs["mm_token_type_ids"] = torch.cat([kinds, torch.zeros_like(added)], dim=1)
    with torch.no_grad():
        return model(**inputs, use_cache=False).logits[0].float().log_softmax(-1)


def _start(folder: Path, arguments: list[str]) -> Any:
    """The engine, in this process, from the arguments that `vllm serve` would be given."""
    from vllm import LLM, EngineArgs
    from vllm.entrypoints.cli.serve import make_arg_parser
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parsed = make_arg_parser(FlexibleArgumentParser()).parse_args([str(folder), *arguments])
    parsed.model = str(folder)
    return LLM.from_engine_args(EngineArgs.from_cli_args(parsed))


def _generate(engine: Any, prompts: list[Prompt], settings: list[dict[str, Any]]) -> Any:
    from vllm import SamplingParams

    parameters = [
        SamplingParams(max_tokens=STEPS, logprobs=TOP, ignore_eos=True, **each) for each in settings
    ]
    outputs = engine.generate([prompt.request for prompt in prompts], parameters, use_tqdm=False)
    lengths = {len(output.outputs[0].token_ids) for output in outputs}
    require(lengths == {STEPS}, f"requests for {STEPS} tokens got {sorted(lengths)}")
    return outputs


def _measure(engine: Any, checkpoint: Checkpoint) -> Agreement:
    """Top tokens nearly tie, so the reference is fed the tokens that the engine chose."""
    prompts = prompts_for(checkpoint)
    outputs = _generate(
        engine, prompts, [{"temperature": 0, "prompt_logprobs": TOP}] * len(prompts)
    )
    agreement = Agreement()
    for prompt, output in zip(prompts, outputs, strict=True):
        same = list(output.prompt_token_ids) == prompt.inputs["input_ids"][0].tolist()
        require(same, f"vLLM and transformers make different tokens of the {prompt.kind} prompt")
        answer = output.outputs[0]
        rows = reference_logprobs(checkpoint.reference, prompt, list(answer.token_ids)[:-1])
        steps = [*list(output.prompt_logprobs)[1:], *answer.logprobs]
        for position, (step, row) in enumerate(zip(steps, rows, strict=True)):
            phase = "prefill" if position < len(output.prompt_token_ids) else "decode"
            actual = [entry.logprob for entry in step.values()]
            agreement.add(f"{prompt.kind} {phase}", actual, row[list(step)].tolist())
    for part, distances in agreement.parts.items():
        sys.stdout.write(f"{part}: {' '.join(f'{each:.2f}' for each in distances)}\n")
    if checkpoint.drafts:
        counts = {each.name: getattr(each, "value", 0) for each in engine.get_metrics()}
        drafted, accepted = (counts[f"vllm:spec_decode_num_{k}_tokens"] for k in _DRAFT_COUNTS)
        agreement.drafts = accepted, drafted
    return agreement


def _sample(engine: Any, checkpoint: Checkpoint) -> None:
    """A batch with a greedy request takes another path through the sampler than one without."""
    beyond = checkpoint.reference.config.get_text_config().vocab_size + 1000
    sampled: list[tuple[dict[str, Any], int | None]] = [
        ({"top_k": 0}, None),
        ({"top_k": 1}, 1),
        ({"top_k": 5}, 5),
        ({"top_k": beyond}, None),
    ]
    greedy = [({"temperature": 0, "top_k": k}, 1) for k in (0, 1, beyond)]
    prompts = prompts_for(checkpoint)
    for mix in ([*greedy, *sampled], sampled, [*sampled, ({"top_p": 0.9}, None)]):
        batch = [prompts[place % len(prompts)] for place in range(len(mix))]
        outputs = _generate(engine, batch, [settings for settings, _ in mix])
        for (settings, best), output in zip(mix, outputs, strict=True):
            answer = output.outputs[0]
            steps = [
                (step[token].logprob, [entry.logprob for entry in step.values()])
                for token, step in zip(answer.token_ids, answer.logprobs, strict=True)
            ]
            check_draws(f"a request with {settings}", steps, best)


def compare(
    spec: Spec, folder: str, arguments: list[str], tolerance: float, backends: dict[str, str]
) -> str:
    checkpoint = checkpoints.make(spec, Path(folder))
    engine = _start(checkpoint.folder, arguments)
    with watching() as ran:
        agreement = _measure(engine, checkpoint)
        if not (faults := agreement.faults(tolerance)):
            _sample(engine, checkpoint)
    require(not faults, f"differs from transformers by over {tolerance:g}: {'; '.join(faults)}")
    check_kernels(ran, backends)
    return f"{agreement}; ran {', '.join(backends)}"


def expect_mismatch(spec: Spec, folder: str, arguments: list[str], tolerance: float) -> str:
    """Passes only if the engine runs a damaged checkpoint, and the comparison then fails."""
    checkpoint = checkpoints.make(spec, Path(folder))
    agreement = _measure(_start(checkpoint.folder, arguments), checkpoint)
    faults = agreement.faults(tolerance)
    require(faults, f"the comparison missed {spec.get('damage') or spec.get('flaw')}: {agreement}")
    return f"the comparison fails, as it must: {'; '.join(faults)}"
