"""Building a built-in network: a tower for each feature encoder, chosen by its modality, and then dense layers."""

import math
from collections.abc import Mapping

from shapeline.components.lib.core.frameworks import keras, tf
from shapeline.components.lib.features.encoder import FeatureEncoder, Modality
from shapeline.components.lib.features.preprocessor import Preprocessor
from shapeline.components.lib.features.raw import Specs
from shapeline.components.lib.features.time_steps import TimeSteps
from shapeline.components.lib.training.heads import Head

from .design import Design
from .layers import (
    ColumnEmbedding,
    Dropout,
    InputGate,
    MaskedPooling,
    PairInteractions,
    Periodic,
    PiecewiseLinear,
    SeriesPatches,
)
from .network import Network

_MAX_TABLE_WIDTH = 768
"""Wide tables get fewer bins, waves or dimensions per column, which bounds the first layer's cost."""
_MAX_INTERACTING_IDS, _MIN_INTERACTING_IDS = 32_768, 16
"""In all, and for one column. Every step updates every embedding, so the rarest ids share one."""
_MAX_PATCHES = 64
_MAX_STEPS = 1024
"""In a longer sequence, neighbouring steps are joined until there are no more than this."""


class Inputs:
    """A Keras input for each prepared tensor. It is made on first use, so a network takes only what it reads."""

    def __init__(self, specs: Specs) -> None:
        self.specs = specs
        self.used: dict[str, keras.KerasTensor] = {}

    def __getitem__(self, key: str) -> keras.KerasTensor:
        if key not in self.used:
            spec = self.specs[key]
            dtype = "float32" if spec.dtype.is_floating else spec.dtype.name
            self.used[key] = keras.Input(spec.shape[1:], dtype=dtype, name=key)
        return self.used[key]


def _concatenate(parts: list[keras.KerasTensor]) -> keras.KerasTensor:
    return keras.layers.Concatenate()(parts) if len(parts) > 1 else parts[0]


def _numbers_tower(encoder: FeatureEncoder, design: Design, inputs: Inputs) -> list[keras.KerasTensor]:
    columns = len(encoder.quantile_counts)
    per_column = max(2, _MAX_TABLE_WIDTH // columns)
    parts = [inputs[key] for key in ("numbers", "gaps") if key in inputs.specs]
    if design.numbers == "piecewise":
        parts.append(PiecewiseLinear(encoder.quantile_counts, min(int(design.resolution), per_column))(inputs["ranks"]))
    if design.numbers == "periodic":
        parts.append(Periodic(columns, min(24, per_column), min(8, per_column), design.resolution)(inputs["ranks"]))
    if design.levels and encoder.vocabulary_sizes:
        parts.append(ColumnEmbedding(encoder.common_sizes, min(4, per_column), 0.01)(inputs["levels"]))
    return parts


def _categories_tower(encoder: FeatureEncoder, design: Design, inputs: Inputs) -> list[keras.KerasTensor]:
    sizes, ids = encoder.vocabulary_sizes, inputs[encoder.key]
    if design.classic and sum(sizes) <= _MAX_TABLE_WIDTH:
        return [keras.ops.one_hot(ids[:, index], size) for index, size in enumerate(sizes)]
    dimensions = min(8, max(2, _MAX_TABLE_WIDTH // len(sizes)))
    return [ColumnEmbedding(sizes, dimensions, 0.1)(ids)]


def _interactions(preprocessor: Preprocessor, design: Design, inputs: Inputs) -> list[keras.KerasTensor]:
    """Let the ids of all categories and codes interact in pairs."""
    encoders = [each for each in preprocessor.table_encoders if each.vocabulary_sizes]
    if not encoders or not design.interactions:
        return []
    most = max(_MIN_INTERACTING_IDS, _MAX_INTERACTING_IDS // sum(len(each.vocabulary_sizes) for each in encoders))
    embeddings = [
        ColumnEmbedding([min(size, most) for size in each.vocabulary_sizes], design.interactions, 0.05)(
            inputs["levels" if each.modality is Modality.NUMBERS else each.key]
        )
        for each in encoders
    ]
    return [PairInteractions(design.interactions)(_concatenate(embeddings))]


def _image_tower(encoder: FeatureEncoder, design: Design, inputs: Inputs) -> list[keras.KerasTensor]:
    image, depth = inputs[encoder.key], 0
    layout = {"padding": "same", "data_format": "channels_last"}
    # Large images get more convolutions than the design has, so that what is flattened stays small.
    while min(image.shape[1:3]) >= 2 and (depth < design.convolutions or max(image.shape[1:3]) > 8):
        filters = min(design.filters * 2**depth, 256)
        image = keras.layers.Conv2D(filters, 3, kernel_initializer="he_uniform", **layout)(image)
        image = keras.layers.ReLU()(keras.layers.MaxPooling2D(**layout)(image))
        depth += 1
    return [Dropout(design.dropout)(keras.layers.Flatten()(image))]


def _tokens_tower(encoder: FeatureEncoder, design: Design, inputs: Inputs) -> list[keras.KerasTensor]:
    ids, initializer = inputs[encoder.key], keras.initializers.RandomNormal(stddev=0.05)
    steps = keras.layers.Embedding(encoder.vocabulary_sizes[0], design.filters, embeddings_initializer=initializer)(ids)
    return [_pool_sequence(design, steps, keras.ops.not_equal(ids, 0), is_embedded=True)]


def _series_tower(encoder: FeatureEncoder, design: Design, inputs: Inputs) -> list[keras.KerasTensor]:
    values = inputs[encoder.key]
    if encoder.steps and design.sequences == "dilated":
        return [_dilated_convolutions(design, values, encoder.steps)]
    mask = keras.ops.any(keras.ops.not_equal(values, 0), axis=-1)
    return [_pool_sequence(design, values, mask, is_embedded=False)]


def _vector_tower(encoder: FeatureEncoder, design: Design, inputs: Inputs) -> list[keras.KerasTensor]:
    values = inputs[encoder.key]
    if encoder.steps and design.sequences == "dilated":
        return [_dilated_convolutions(design, values, encoder.steps)]
    if len(values.shape) == 3 and values.shape[1] >= 8 and design.sequences != "pooled":
        return [_pool_sequence(design, values, keras.ops.ones_like(values[:, :, 0]), is_embedded=False)]
    return [Dropout(design.dropout / 2)(keras.layers.Flatten()(values))]


TOWERS = {
    Modality.IMAGE: _image_tower,
    Modality.TOKENS: _tokens_tower,
    Modality.SERIES: _series_tower,
    Modality.EMBEDDING: _vector_tower,
    Modality.VECTOR: _vector_tower,
    Modality.NUMBERS: _numbers_tower,
    Modality.CATEGORIES: _categories_tower,
}
"""Each returns tensors of [rows, values] for the dense layers to read."""


def _pool_sequence(
    design: Design, steps: keras.KerasTensor, mask: keras.KerasTensor, is_embedded: bool
) -> keras.KerasTensor:
    """Reduce [rows, steps, values] to one vector per row. `mask` is false where a step is padding."""
    units = 2 * design.filters
    if (stride := math.ceil(steps.shape[1] / _MAX_STEPS)) > 1:
        steps, mask = _joined_steps(steps, mask, stride, units, is_embedded)
    if design.sequences == "recurrent":
        # cuDNN's kernel rejects a mask with a gap or an empty row, and both occur.
        steps = keras.layers.GRU(units, return_sequences=True, use_cudnn=False)(steps)
        return _concatenate([MaskedPooling()(steps, mask), _last_step(steps, mask)])
    if design.sequences == "convolved":
        for size in (3,) if is_embedded else (3, 5):
            steps = keras.layers.Conv1D(units, size, padding="same", activation="relu")(steps)
    elif not is_embedded:
        steps = keras.layers.Dense(units, activation="relu")(steps)
    return MaskedPooling()(steps, mask)


def _joined_steps(
    steps: keras.KerasTensor, mask: keras.KerasTensor, stride: int, units: int, is_embedded: bool
) -> tuple[keras.KerasTensor, keras.KerasTensor]:
    """Make one step of every `stride`, and give its mask."""
    pool = keras.layers.MaxPooling1D(stride, padding="same", data_format="channels_last")
    joined = pool(steps) if is_embedded else keras.layers.Conv1D(units, stride, stride, padding="same")(steps)
    return joined, pool(keras.ops.cast(keras.ops.expand_dims(mask, -1), steps.dtype))[:, :, 0]


def _last_step(steps: keras.KerasTensor, mask: keras.KerasTensor) -> keras.KerasTensor:
    positions = keras.ops.cast(mask, "int32") * keras.ops.arange(mask.shape[1], dtype="int32")
    is_last = keras.ops.one_hot(keras.ops.max(positions, axis=1), mask.shape[1], dtype=steps.dtype)
    return keras.ops.sum(steps * keras.ops.expand_dims(is_last, -1), axis=1)


def _dilated_convolutions(design: Design, prepared: keras.KerasTensor, steps: TimeSteps) -> keras.KerasTensor:
    """Reduce a series to one vector per row, through residual convolutions with a growing receptive field.

    Neighbouring steps are joined into at most _MAX_PATCHES, so a long series costs little more than a short one.
    """
    stride = math.ceil(steps.length / _MAX_PATCHES)
    patches, mask = SeriesPatches(steps, stride)(prepared)

    def convolve(values: keras.KerasTensor, size: int, dilation: int) -> keras.KerasTensor:
        layer = keras.layers.Conv1D(design.filters, size, padding="same", dilation_rate=dilation, activation="relu")
        return layer(values) * mask

    levels = [convolve(patches, 3, 1)]
    for dilation in (1, 2, 4):
        if 4 * dilation * stride <= steps.length:
            levels.append(levels[-1] + convolve(levels[-1], 5, dilation))
    return MaskedPooling()(keras.layers.Concatenate()(levels), mask[:, :, 0])


def build_design(
    design: Design, preprocessor: Preprocessor, head: Head, parent_layers: Mapping[str, tuple[int, int]]
) -> Network:
    """Build a network. `parent_layers` has the depth and width of earlier members' hidden layers, which it reads."""
    parent_specs = {key: tf.TensorSpec([None, width]) for key, (_, width) in parent_layers.items()}
    inputs = Inputs(preprocessor.specs | parent_specs)
    parts = [part for each in preprocessor.table_encoders for part in TOWERS[each.modality](each, design, inputs)]
    parts += _interactions(preprocessor, design, inputs)
    if parts and not design.classic:
        parts = [InputGate()(_concatenate(parts))]
    parts += [part for each in preprocessor.tensor_encoders for part in TOWERS[each.modality](each, design, inputs)]
    values, hidden = _concatenate(parts), []
    for depth in range(1, design.depth + 1):
        hidden.append(keras.layers.Dense(design.width, activation="relu")(values))
        values = Dropout(design.dropout)(hidden[-1]) if design.dropout else hidden[-1]
        if depth < design.depth:
            of_parents = [inputs[key] for key, (level, _) in parent_layers.items() if level == depth]
            values = _concatenate([values, *of_parents])
    prior = keras.initializers.Constant(head.prior_logits().tolist())
    logits = keras.layers.Dense(head.width, bias_initializer=prior, dtype="float32")(values)
    return Network(
        keras.Model(inputs.used, logits),
        {key: inputs.specs[key] for key in inputs.used},
        hidden=keras.Model(inputs.used, hidden) if hidden and design.classic else None,
    )
