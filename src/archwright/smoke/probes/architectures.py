"""Small configurations of the real architectures, and a tokenizer and processor for each.

Depth, width and vocabulary shrink. What selects a kernel stays: head sizes, the sliding window,
rotary settings, and widths that need the same padding as the real model's.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tokenizers
import transformers

QWEN_VOCABULARY = 4096
_QWEN_NAMES = "endoftext im_start im_end vision_start vision_end image_pad video_pad"
_QWEN_TOKENS = {f"<|{name}|>": 4000 + place for place, name in enumerate(_QWEN_NAMES.split())}
_QWEN_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
    "{% if part.type == 'text' %}{{ part.text }}"
    "{% else %}<|vision_start|><|image_pad|><|vision_end|>{% endif %}"
    "{% endfor %}{% endif %}<|im_end|>{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant{{ '\\n' }}{% endif %}"
)
REPLY = "OK"
"""What a small checkpoint answers in every chat."""
_QWEN_REPLY = f"\n{REPLY}<|im_end|>"
_QWEN_TEXT: dict[str, Any] = {
    "vocab_size": QWEN_VOCABULARY,
    "hidden_size": 512,
    "intermediate_size": 768,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "tie_word_embeddings": False,
    "bos_token_id": _QWEN_TOKENS["<|endoftext|>"],
    "eos_token_id": _QWEN_TOKENS["<|im_end|>"],
}


@dataclass(frozen=True)
class Architecture:
    config: Any
    model_class: Any
    reply: list[int]
    """The last token of a chat prompt, and then those of the reply."""
    processor: Any = None


def _tokenizer(size: int, special: dict[str, int], end: str) -> Any:
    """A token for each byte, the special ones at their places, and fillers between."""
    names = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    names += [f"[{number}]" for number in range(len(names), size)]
    for name, number in special.items():
        names[number] = name
    core = tokenizers.Tokenizer(tokenizers.models.BPE({n: i for i, n in enumerate(names)}, []))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    core.add_special_tokens(sorted(special))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token=end, pad_token=end)


def gpt_oss(folder: Path) -> Architecture:
    """The vocabulary keeps its full size, since vLLM writes chats with harmony's own encoding."""
    import openai_harmony

    harmony = openai_harmony.load_harmony_encoding("HarmonyGptOss")
    names = [name for name in harmony.special_tokens_set if "reserved" not in name]
    special = {name: harmony.encode(name, allowed_special="all")[0] for name in names}
    config = transformers.GptOssConfig(
        hidden_size=320,
        intermediate_size=320,
        num_hidden_layers=2,
        num_attention_heads=16,
        num_key_value_heads=2,
        num_local_experts=8,
        eos_token_id=special["<|return|>"],
    )
    _tokenizer(config.vocab_size, special, "<|return|>").save_pretrained(folder)
    text = f"assistant<|channel|>final<|message|>{REPLY}<|return|>"
    reply = harmony.encode(text, allowed_special="all")
    return Architecture(config, transformers.GptOssForCausalLM, reply)


def _qwen_tokenizer() -> Any:
    tokenizer = _tokenizer(QWEN_VOCABULARY, _QWEN_TOKENS, "<|im_end|>")
    tokenizer.chat_template = _QWEN_TEMPLATE
    return tokenizer


def _qwen_text(folder: Path, name: str, config_class: Any, **sizes: Any) -> Architecture:
    config = config_class(**_QWEN_TEXT | {"num_hidden_layers": 2, "head_dim": 128} | sizes)
    (tokenizer := _qwen_tokenizer()).save_pretrained(folder)
    model_class = getattr(transformers, f"{name}ForCausalLM")
    return Architecture(config, model_class, tokenizer.encode(_QWEN_REPLY))


def qwen3(folder: Path) -> Architecture:
    return _qwen_text(folder, "Qwen3", transformers.Qwen3Config)


def qwen3_moe(folder: Path) -> Architecture:
    experts = {"num_experts": 8, "num_experts_per_tok": 4, "moe_intermediate_size": 256}
    return _qwen_text(
        folder, "Qwen3Moe", transformers.Qwen3MoeConfig, norm_topk_prob=True, **experts
    )


def qwen3_5(folder: Path) -> Architecture:
    """A hybrid: one recurrent layer, one of attention, and a draft head."""
    return _qwen_text(
        folder,
        "Qwen3_5",
        transformers.Qwen3_5TextConfig,
        layer_types=["linear_attention", "full_attention"],
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        mtp_num_hidden_layers=1,
    )


def _qwen(
    folder: Path, name: str, text: dict[str, Any], vision: dict[str, Any], patch: int
) -> Architecture:
    config = getattr(transformers, f"{name}Config")(
        text_config=_QWEN_TEXT | text,
        vision_config={
            "depth": 3,
            "num_heads": 4,
            "intermediate_size": 512,
            "out_hidden_size": _QWEN_TEXT["hidden_size"],
            "patch_size": patch,
            **vision,
        },
        image_token_id=_QWEN_TOKENS["<|image_pad|>"],
        video_token_id=_QWEN_TOKENS["<|video_pad|>"],
        vision_start_token_id=_QWEN_TOKENS["<|vision_start|>"],
        vision_end_token_id=_QWEN_TOKENS["<|vision_end|>"],
    )
    tokenizer = _qwen_tokenizer()
    pixels = {"patch_size": patch, "size": {"shortest_edge": 64 * 64, "longest_edge": 448 * 448}}
    third = name.startswith("Qwen3")
    video = transformers.Qwen3VLVideoProcessor if third else transformers.Qwen2VLVideoProcessor
    processor = (transformers.Qwen3VLProcessor if third else transformers.Qwen2_5_VLProcessor)(
        image_processor=transformers.Qwen2VLImageProcessor(**pixels),
        video_processor=video(**pixels),
        tokenizer=tokenizer,
        chat_template=_QWEN_TEMPLATE,
    )
    processor.save_pretrained(folder)
    model_class = getattr(transformers, f"{name}ForConditionalGeneration")
    return Architecture(config, model_class, tokenizer.encode(_QWEN_REPLY), processor)


def _qwen3(folder: Path, name: str, vision_head: int, **text: Any) -> Architecture:
    rope = {
        "rope_type": "default",
        "rope_theta": 5e6,
        "mrope_section": [24, 20, 20],
        "mrope_interleaved": True,
    }
    vision = {"hidden_size": 4 * vision_head, "deepstack_visual_indexes": [0, 1]}
    return _qwen(folder, name, {"head_dim": 128, "rope_parameters": rope, **text}, vision, 16)


def qwen3_vl(folder: Path) -> Architecture:
    return _qwen3(folder, "Qwen3VL", vision_head=64)


def qwen3_vl_moe(folder: Path) -> Architecture:
    experts = {"num_experts": 8, "moe_intermediate_size": 768, "norm_topk_prob": True}
    return _qwen3(folder, "Qwen3VLMoe", vision_head=72, **experts)


def qwen2_5_vl(folder: Path) -> Architecture:
    rope = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]}
    vision = {"hidden_size": 4 * 80, "fullatt_block_indexes": [1]}
    return _qwen(folder, "Qwen2_5_VL", {"rope_parameters": rope}, vision, 14)
