"""An encoder's preprocessing and pooling, read from its own configuration. Unsupported options are refused."""

import json
import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shapeline.components.lib.core.errors import SpecError

PROMPTS_FILE = "config_sentence_transformers.json"

_TEXT_MODELS = ("bert", "distilbert")
_IMAGE_MODELS = ("vit", "dinov2")
_RESNETS = (
    "resnet18", "resnet26", "resnet34", "resnet50", "resnet101", "resnet152",
    "resnetv2_50", "resnetv2_101", "resnetv2_152",
)  # fmt: skip
"""Those that KerasHub converts."""
_POOLINGS = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls", "pooling_mode_max_tokens": "max"}
_BICUBIC_IN_PILLOW = 3


@dataclass(frozen=True)
class Vocabulary:
    """A WordPiece vocabulary, and how BERT's normaliser treats text for it."""

    ids: dict[str, int]
    special_tokens: list[str]
    """Those such as `[SEP]`, which are found in the text before it is normalised."""
    unknown: int
    first: int
    last: int
    prefix: str
    max_word_length: int
    lowercase: bool
    strip_accents: bool
    space_ideographs: bool


@dataclass(frozen=True)
class TextConfig:
    vocabulary: Vocabulary
    max_tokens: int
    pooling: str
    unit_length: bool
    prompt: str
    """What is put before every text."""
    pools_prompt: bool
    is_bert: bool
    """False for DistilBERT."""


@dataclass(frozen=True)
class ImageConfig:
    size: tuple[int, int]
    shorter_side: int | None
    """What the image is scaled to before the centre crop. With None it is stretched to `size`."""
    bicubic: bool
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    """Both are of pixels from 0 to 255."""
    takes_any_size: bool = False
    """Whether its position embeddings are interpolated for `size`."""


class _Unsupported(Exception):
    def __init__(self, expected: str, found: str) -> None:
        self.expected, self.found = expected, found


def _require(what: str, found: object, allowed: Collection[object]) -> None:
    if found not in allowed:
        raise _Unsupported(f"{what} {' or '.join(map(str, allowed))}", str(found))


def _read(folder: Path, name: str, default: Any = None) -> Any:
    if (folder / name).is_file():
        return json.loads((folder / name).read_bytes())
    if default is None:
        raise _Unsupported(f"a file {name}", "none")
    return default


def read_vocabulary(folder: Path) -> Vocabulary:
    tokenizer = _read(folder, "tokenizer.json")
    model, normalizer = tokenizer["model"], tokenizer["normalizer"] or {}
    # Older files do not name their model's type.
    _require("the tokenizer", model.get("type", "WordPiece" if "unk_token" in model else None), ["WordPiece"])
    _require("the normalizer", normalizer.get("type"), ["BertNormalizer"])
    _require("clean_text", normalizer["clean_text"], [True])
    _require("the pre-tokenizer", (tokenizer["pre_tokenizer"] or {}).get("type"), ["BertPreTokenizer"])
    ids = model["vocab"]
    for added in tokenizer["added_tokens"]:
        if added["content"] not in ids or added["normalized"] or added["single_word"]:
            raise _Unsupported("no tokens added to the vocabulary", repr(added["content"]))
    # Transformers lets tokenizer_config.json overrule tokenizer.json.
    settings = _read(folder, "tokenizer_config.json", {})
    lowercase = settings.get("do_lower_case", normalizer["lowercase"])
    strip_accents = settings.get("strip_accents", normalizer["strip_accents"])
    return Vocabulary(
        ids=ids,
        special_tokens=[added["content"] for added in tokenizer["added_tokens"]],
        unknown=ids[model["unk_token"]],
        first=ids["[CLS]"],
        last=ids["[SEP]"],
        prefix=model["continuing_subword_prefix"],
        max_word_length=model["max_input_chars_per_word"],
        lowercase=lowercase or _read(folder, "sentence_bert_config.json", {}).get("do_lower_case", False),
        strip_accents=lowercase if strip_accents is None else strip_accents,
        space_ideographs=settings.get("tokenize_chinese_chars", normalizer["handle_chinese_chars"]),
    )


def _default_prompt(folder: Path) -> str:
    """Give the prompt that Sentence Transformers applies unasked."""
    settings = _read(folder, PROMPTS_FILE, {})
    name = settings.get("default_prompt_name")
    return (settings["prompts"][name] or "") if name else ""


def _text_config(folder: Path, config: dict[str, Any]) -> TextConfig:
    # KerasHub builds these two as it sees fit, whatever the configuration says.
    _require("the activation", config.get("hidden_act", config.get("activation", "gelu")), ["gelu", "gelu_new"])
    _require("position embeddings that are", config.get("position_embedding_type", "absolute"), ["absolute"])
    modules = [module["type"].rpartition(".")[2] for module in _read(folder, "modules.json", [])]
    for module in modules:
        _require("only the modules", module, ["Transformer", "Pooling", "Normalize"])
    pooling = _read(folder, "1_Pooling/config.json") if "Pooling" in modules else {"pooling_mode": "mean"}
    modes = [_POOLINGS.get(key, key) for key, is_on in pooling.items() if key.startswith("pooling_mode_") and is_on]
    mode = pooling.get("pooling_mode") or " and ".join(modes)
    _require("pooling by", mode, list(_POOLINGS.values()))
    limit = _read(folder, "sentence_bert_config.json", {}).get("max_seq_length")
    limit = limit or _read(folder, "tokenizer_config.json", {}).get("model_max_length") or math.inf
    max_tokens = int(min(limit, config["max_position_embeddings"]))
    return TextConfig(
        vocabulary=read_vocabulary(folder),
        max_tokens=max_tokens,
        pooling=mode,
        unit_length="Normalize" in modules,
        prompt=_default_prompt(folder),
        pools_prompt=bool(pooling.get("include_prompt", True)),
        is_bert=config["model_type"] == "bert",
    )


def _timm_config(config: dict[str, Any]) -> ImageConfig:
    if config["architecture"] not in _RESNETS:
        raise _Unsupported(f"one of {', '.join(_RESNETS)}", f"the architecture {config['architecture']}")
    settings = config["pretrained_cfg"]
    channels, height, width = settings["input_size"]
    _require("a number of channels of", channels, [3])
    _require("the crop mode", settings.get("crop_mode", "center"), ["center"])
    return ImageConfig(
        size=(height, width),
        shorter_side=math.floor(max(height, width) / settings["crop_pct"]),
        bicubic=settings["interpolation"] == "bicubic",
        mean=tuple(255 * each for each in settings["mean"]),
        deviation=tuple(255 * each for each in settings["std"]),
    )


def _height_and_width(size: int | dict[str, int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size["height"], size["width"])


def _transformers_image_config(folder: Path, config: dict[str, Any]) -> ImageConfig:
    _require("the activation", config.get("hidden_act", "gelu"), ["gelu"])
    settings = _read(folder, "preprocessor_config.json")
    is_cropped, is_normalized = settings.get("do_center_crop"), settings.get("do_normalize", True)
    full = 1 / settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1
    return ImageConfig(
        size=_height_and_width(settings["crop_size" if is_cropped else "size"]),
        shorter_side=settings["size"]["shortest_edge"] if is_cropped else None,
        bicubic=settings.get("resample") == _BICUBIC_IN_PILLOW,
        mean=tuple(full * each for each in settings["image_mean"]) if is_normalized else (0,),
        deviation=tuple(full * each for each in settings["image_std"]) if is_normalized else (full,),
        takes_any_size=config["model_type"] == "dinov2",
    )


def read_config(folder: Path, source: str) -> TextConfig | ImageConfig:
    """Read the configuration in a local folder. `source` is what messages call the encoder."""
    problem, fix = f"The pretrained encoder {source} cannot be used.", "choose one that docs/pretrained.md lists"
    try:
        config = _read(folder, "config.json")
        if (kind := config.get("model_type")) in _TEXT_MODELS:
            return _text_config(folder, config)
        if kind in _IMAGE_MODELS:
            return _transformers_image_config(folder, config)
        if config.get("architecture", "").startswith("resnet"):
            return _timm_config(config)
        raise _Unsupported(
            "BERT or DistilBERT for text; ViT, DINOv2 or one of timm's ResNets for images",
            f"the architecture {kind or config.get('architecture')}",
        )
    except _Unsupported as error:
        raise SpecError(problem, expected=error.expected, found=error.found, fix=fix) from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        found = f"a configuration that is damaged, or of another layout ({type(error).__name__}: {error})"
        raise SpecError(problem, found=found, fix=f"download it again, or {fix}") from error
