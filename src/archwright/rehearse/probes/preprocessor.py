"""Makes up a tokenizer and a processor for a multimodal model that has only its configuration."""

import inspect
import re
from typing import Any

import tokenizers
import transformers

_RENAMED = {"spatial_merge_size": "merge_size"}


def _tokenizer(size: int, named: dict[str, tuple[str, int]]) -> Any:
    """A token for each byte, the named ones at their places, and fillers between."""
    texts = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    places = {place: text for text, place in named.values()}
    moved = [texts[place] for place in places if place < len(texts)]
    texts += moved + [f"[{place}]" for place in range(len(texts) + len(moved), size)]
    vocabulary = {places.get(place, text): place for place, text in enumerate(texts)}
    core = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    tokens = {name: text for name, (text, _) in named.items()}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token=texts[-1], model_specific_special_tokens=tokens
    )


def _token_places(config: Any, processor: Any) -> dict[str, int]:
    """Such as `image_token`, from `image_token_id`. The processor's others get free places."""
    given = {
        match[1]: value
        for key, value in config.to_dict().items()
        if (match := re.fullmatch(r"(\w+_token)_(id|index)", key)) and isinstance(value, int)
        if not key.startswith(("bos", "eos", "pad"))
    }
    used = set(re.findall(r"self\.(\w+_token) =", inspect.getsource(processor)))
    others = used - {*given, *transformers.PreTrainedTokenizerFast.SPECIAL_TOKENS_ATTRIBUTES}
    free = (place for place in range(299, 0, -1) if place not in given.values())
    return given | dict(zip(sorted(others), free, strict=False))


def _parts(config: Any, processor: Any) -> dict[str, Any]:
    """Each of the processor's parts with its defaults, but for what the configuration gives."""
    auto = transformers.models.auto
    # A variant, such as a model with experts, may share another's processor without saying more.
    names = auto.processing_auto.PROCESSOR_MAPPING_NAMES
    alike = [name for name in names if names[name] == processor.__name__]
    kinds = [type(config), *(transformers.CONFIG_MAPPING[name] for name in alike)]
    mappings = {
        "image_processor": auto.image_processing_auto.IMAGE_PROCESSOR_MAPPING,
        "video_processor": auto.video_processing_auto.VIDEO_PROCESSOR_MAPPING,
        "feature_extractor": auto.feature_extraction_auto.FEATURE_EXTRACTOR_MAPPING,
    }
    vision = config.vision_config.to_dict() if getattr(config, "vision_config", None) else {}
    given = {_RENAMED.get(key, key): value for key, value in vision.items()}
    parts = {}
    for name in mappings.keys() & inspect.signature(processor).parameters.keys():
        found = next(mappings[name][each] for each in kinds if each in mappings[name])
        choices = list(found.values()) if isinstance(found, dict) else found
        part = next(filter(None, choices)) if isinstance(choices, list | tuple) else choices
        shared = (key for key in given if key.endswith("_size") and hasattr(part, key))
        options = {key: given[key] for key in shared}
        if (side := vision.get("image_size")) and hasattr(part, "size"):
            for key in ("size", "crop_size"):
                if usual := getattr(part, key, None):
                    options[key] = dict.fromkeys(usual, side)
        if name == "video_processor" and "video_metadata" in inspect.getsource(processor):
            options["return_metadata"] = True  # It needs the frames' times, and may not ask itself.
        parts[name] = part(**options)
    return parts


def make_up(folder: str, trust_remote_code: bool) -> None:
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=trust_remote_code)
    processor = transformers.models.auto.processing_auto.PROCESSOR_MAPPING[type(config)]
    parts, places = _parts(config, processor), _token_places(config, processor)
    size = max([300, *places.values()]) + 2
    # A processor names its own tokens where the tokenizer does not, and vLLM spells them the same.
    try:
        usual = vars(processor(tokenizer=_tokenizer(300, {}), **parts))
    except AttributeError:
        usual = {}
    usual = {name: text for name, text in usual.items() if isinstance(text, str)}
    named = {name: (usual.get(name) or f"<|{name}|>", place) for name, place in places.items()}
    processor(tokenizer=_tokenizer(size, named), **parts).save_pretrained(folder)
