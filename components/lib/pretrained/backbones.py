"""KerasHub's backbones as functions from raw text or images to embeddings, in TensorFlow's own operations."""

import functools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType

import numpy as np

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.contract import Encoder, Feature
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.frameworks import keras, tf
from shapeline.components.lib.core.process import import_quietly
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import percent
from shapeline.components.lib.records.tf_images import PARALLEL_IMAGES, decode_upright

from .config import ImageConfig, TextConfig, read_config
from .files import content_digest, local_folder, require_extra
from .wordpiece import WordPiece

_TEXTS_PER_BATCH = 256
_TOKENS_PER_BATCH = 4096
_IMAGES_PER_BATCH = 16
_TEXTS_TO_MEASURE = 1000

Embed = Callable[[tf.Tensor], tf.Tensor]


def _in_batches(compute: Callable[[tf.Tensor], tf.Tensor], rows: tf.Tensor, empty: tf.Tensor) -> tf.Tensor:
    """Concatenate what `compute(start)` returns for a batch of rows from `start` on, which bounds memory."""

    def add(start: tf.Tensor, parts: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        part = compute(start)
        return start + tf.shape(part)[0], parts.write(parts.size(), part)

    shape = [None, *empty.shape[1:]]
    parts = tf.TensorArray(empty.dtype, 1, dynamic_size=True, infer_shape=False, element_shape=shape).write(0, empty)
    _, parts = tf.while_loop(lambda start, _: start < rows, add, (0, parts), parallel_iterations=1)
    return tf.ensure_shape(parts.concat(), shape)


def _where_present(embed: Embed, values: tf.Tensor) -> tf.Tensor:
    """Embed each distinct string once. A missing one is all NaN."""
    distinct, positions = tf.unique(tf.concat([[""], values], axis=0))
    embeddings = tf.pad(embed(distinct[1:]), [[1, 0], [0, 0]], constant_values=np.nan)
    return tf.gather(embeddings, positions[1:])


class _TextEmbedder:
    def __init__(self, backbone: keras.Model, config: TextConfig) -> None:
        self._backbone, self._config = backbone, config
        self.tokenizer = WordPiece(config.vocabulary, config.max_tokens, config.prompt)
        self._first_pooled = 0
        if config.prompt and not config.pools_prompt:
            # Sentence Transformers leaves out [CLS] with the prompt, and keeps [SEP].
            self._first_pooled = int(self.tokenizer(tf.constant([""])).row_lengths()[0]) - 1

    def __call__(self, texts: tf.Tensor) -> tf.Tensor:
        max_tokens = self._config.max_tokens
        ids = _in_batches(
            lambda start: self.tokenizer(texts[start : start + _TEXTS_PER_BATCH]).to_tensor(
                -1, shape=[None, max_tokens]
            ),
            tf.size(texts),
            tf.zeros([0, max_tokens], tf.int32),
        )
        lengths = tf.math.count_nonzero(ids >= 0, axis=1, dtype=tf.int32)
        order = tf.argsort(lengths, direction="DESCENDING", stable=True)

        def embed_similar_lengths(start: tf.Tensor) -> tf.Tensor:
            longest = lengths[order[start]]
            rows = order[start : start + tf.maximum(1, _TOKENS_PER_BATCH // longest)]
            rows = rows[5 * tf.gather(lengths, rows) >= 4 * longest]
            return self._pooled(tf.gather(ids, rows)[:, :longest])

        embeddings = _in_batches(embed_similar_lengths, tf.size(texts), tf.zeros([0, self._backbone.hidden_dim]))
        return tf.gather(embeddings, tf.math.invert_permutation(order))

    def _pooled(self, ids: tf.Tensor) -> tf.Tensor:
        is_token = ids >= 0
        inputs = {"token_ids": tf.maximum(ids, 0), "padding_mask": tf.cast(is_token, tf.int32)}
        if "segment_ids" in self._backbone.input:
            states = self._backbone(inputs | {"segment_ids": tf.zeros_like(ids)}, training=False)["sequence_output"]
        else:
            states = self._backbone(inputs, training=False)
        is_pooled = (is_token & (tf.range(tf.shape(ids)[1]) >= self._first_pooled))[..., None]
        if self._config.pooling == "cls":
            pooled = states[:, 0]
        elif self._config.pooling == "max":
            pooled = tf.reduce_max(tf.where(is_pooled, states, -np.inf), axis=1)
        else:
            mask = tf.cast(is_pooled, tf.float32)
            pooled = tf.reduce_sum(states * mask, axis=1) / tf.maximum(tf.reduce_sum(mask, axis=1), 1)
        return tf.math.l2_normalize(pooled, axis=1) if self._config.unit_length else pooled


class _ImageEmbedder:
    def __init__(self, backbone: keras.Model, config: ImageConfig) -> None:
        self._backbone, self._config = backbone, config

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        def embedded(start: tf.Tensor) -> tf.Tensor:
            part = images[start : start + _IMAGES_PER_BATCH]
            pixels = tf.map_fn(
                self._resize_and_crop, part, fn_output_signature=tf.float32, parallel_iterations=PARALLEL_IMAGES
            )
            pixels = (pixels - self._config.mean) / self._config.deviation
            # Some backbones take their one input in a dict.
            states = self._backbone(tf.nest.pack_sequence_as(self._backbone.input, [pixels]), training=False)
            # A transformer's first token is the embedding of the image.
            return states[:, 0] if len(states.shape) == 3 else tf.reduce_mean(states, axis=[1, 2])

        return _in_batches(embedded, tf.shape(images)[0], tf.zeros([0, self._backbone.output_shape[-1]]))

    def _resize_and_crop(self, image: tf.Tensor) -> tf.Tensor:
        """Resize and centre-crop in one operation: a very narrow image would grow huge in between."""
        size, shorter_side = self._config.size, self._config.shorter_side
        if image.dtype == tf.string:
            image = decode_upright(image, min_side=2 * (shorter_side or max(size)))
        elif len(image.shape) == 2:
            image = image[..., None]
        sides = tf.cast(tf.shape(image)[:2], tf.float32)
        scaled = tf.floor(sides * shorter_side / tf.reduce_min(sides)) if shorter_side else tf.cast(size, tf.float32)
        pixels = tf.raw_ops.ScaleAndTranslate(
            images=image[None],
            size=size,
            scale=scaled / sides,
            translation=-tf.round((scaled - size) / 2),
            kernel_type="keyscubic" if self._config.bicubic else "triangle",
        )
        return tf.broadcast_to(tf.clip_by_value(pixels[0], 0, 255), [*size, 3])


def import_keras_hub() -> ModuleType:
    # KerasHub, up to 0.32, imports these two from where Keras kept them before 3.16.
    from keras.src import backend
    from keras.src.backend.common import masking

    backend.get_keras_mask, backend.set_keras_mask = masking.get_keras_mask, masking.set_keras_mask
    return import_quietly("keras_hub")


def _bert(folder: Path) -> keras.Model:
    """Load BERT without its pooler, which no embedding reads and many checkpoints lack. KerasHub would insist on it."""
    from keras_hub.src.utils.transformers import convert_bert, safetensor_utils

    class LoaderWithoutPooler(safetensor_utils.SafetensorLoader):
        def port_weight(self, keras_variable: keras.Variable, hf_weight_key: str, hook_fn: object = None) -> None:
            if not hf_weight_key.startswith("pooler."):
                super().port_weight(keras_variable, hf_weight_key, hook_fn)

    config = json.loads((folder / "config.json").read_bytes())
    backbone = convert_bert.backbone_cls(
        **convert_bert.convert_backbone_config(config), num_segments=config.get("type_vocab_size", 2), dtype="float32"
    )
    # Random weights would make two exports of one model differ.
    for weight in backbone.get_layer("pooled_dense").weights:
        weight.assign(tf.zeros(weight.shape))
    with LoaderWithoutPooler(str(folder)) as loader:
        convert_bert.convert_weights(backbone, loader, config)
    return backbone


def _backbone(folder: Path, source: str, config: TextConfig | ImageConfig) -> keras.Model:
    keras_hub = import_keras_hub()
    options = {"image_shape": (*config.size, 3)} if isinstance(config, ImageConfig) and config.takes_any_size else {}
    try:
        if isinstance(config, TextConfig) and config.is_bert:
            return _bert(folder)
        return keras_hub.models.Backbone.from_preset(str(folder), dtype="float32", **options)
    # safetensors raises an error of its own, whose only base is Exception.
    except Exception as error:
        raise SpecError(
            f"KerasHub cannot load the pretrained encoder {source}.",
            found=str(error).strip().partition("\n")[0],
            fix="download it again, or choose one that docs/pretrained.md lists",
        ) from error


@functools.lru_cache(maxsize=2)
def _load(encoder: Encoder) -> tuple[Embed, tf.Module]:
    require_extra()
    # Leaving the caller's device lets TensorFlow choose a GPU.
    with local_folder(encoder.source) as folder, tf.device(None):
        if content_digest(Location(folder)) != encoder.digest:
            raise SpecError(
                f"The files of the pretrained encoder {encoder.source} have changed since the schema was inferred.",
                fix="put the earlier ones back, or run the pipeline again",
            )
        config = read_config(folder, encoder.source)
        backbone = _backbone(folder, encoder.source, config)
        state = tf.Module()
        # Tracking the Keras model itself would export a function for each of its layers.
        state.weights = [weight.value for weight in backbone.weights]
        if isinstance(config, ImageConfig):
            return _ImageEmbedder(backbone, config), state
        text = _TextEmbedder(backbone, config)
        state.tokenizer = text.tokenizer
        return text, state


@functools.lru_cache(maxsize=4)
def _traced(encoder: Encoder, spec: tf.TensorSpec) -> tf.Module:
    embed, state = _load(encoder)
    module = tf.Module()
    module.state = state

    def embed_batch(values: tf.Tensor) -> tf.Tensor:
        return _where_present(embed, values) if spec.dtype == tf.string else embed(values)

    module.embed = tf.function(embed_batch, input_signature=[spec], autograph=False)
    # Tracing on the first call would make TensorFlow warn of retracing once a process has had a few encoders.
    module.embed.get_concrete_function()
    return module


def warn_of_cut_texts(feature: Feature, sample: Sequence[tf.Tensor]) -> None:
    """Say so if some texts are longer than the feature's encoder reads."""
    if feature.kind == "image":
        return
    tokenizer, texts = encoder_of(feature).state.tokenizer, tf.concat(sample, axis=0)
    lengths = tokenizer(texts[:: 1 + len(texts) // _TEXTS_TO_MEASURE]).row_lengths().numpy()
    if share := np.mean(lengths == tokenizer.max_tokens):
        progress.warn(
            f"The encoder of {feature.name!r} reads only the first {tokenizer.max_tokens} tokens of a text, which cuts "
            f"about {percent(share)} of them. Without `pretrained`, every model reads them whole."
        )


def encoder_of(feature: Feature) -> tf.Module:
    """Return a module whose `embed` maps a raw batch to float32 [rows, width]. Features share an encoder's weights."""
    assert feature.pretrained
    is_strings = feature.is_textual or feature.encoded_image
    spec = tf.TensorSpec([None], tf.string) if is_strings else tf.TensorSpec([None, *feature.shape], tf.uint8)
    return _traced(feature.pretrained, spec)
